seed: 0
out: /tmp/stored_runs/a3c
env:
  id: Pendulum-v1
  kwargs: {}
  backend: gymnasium
  clip_rewards: false
  atari:
algorithm:
  name: a3c
  gamma: 0.99
  unroll: 64
  momentum: 0.0
  lr: 0.0005
  lr_decay_steps:
  lr_final_share: 0.1
  muon_lr: 0.0
  muon_decay_steps:
  max_grad_norm: 0.5
  scale_rewards: true
  entropy_weight: 0.0
  value_weight: 0.5
  normalize_advantages: true
  max_staleness: auto
network:
  name: mlp
  hidden:
  - 4
  normalize_observations: true
  lstm: false
actors:
  count: 1
  envs: 4
  timeout_s: 120.0
learner:
  device: cpu
  threads: 1
cluster:
  address: serial
stop:
  steps: 500
  seconds:
  return:
checkpoint:
  every_s: 300.0
  keep: 1
metrics:
  host: 127.0.0.1
  port:
