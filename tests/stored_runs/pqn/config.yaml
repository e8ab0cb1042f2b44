seed: 0
out: /tmp/stored_runs/pqn
env:
  id: CartPole-v1
  kwargs: {}
  backend: gymnasium
  clip_rewards: false
  atari:
algorithm:
  name: pqn
  gamma: 0.99
  unroll: 32
  momentum: 0.9
  lr: 0.001
  lr_decay_steps:
  lr_final_share: 0.1
  muon_lr: 0.001
  muon_decay_steps: 600000
  max_grad_norm: 10.0
  scale_rewards: true
  batch_steps: 128
  max_lag: 0
  q_lambda: 0.9
  epochs: 2
  minibatch_steps: 256
  epsilon_start: 1.0
  epsilon_end: 0.005
  epsilon_decay_steps: 20000
  detour_rate: 0.0
  detour_decay_steps: 200000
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
