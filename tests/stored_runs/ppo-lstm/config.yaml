seed: 0
out: /tmp/ppo-lstm
env:
  id: CartPole-v1
  kwargs: {}
  wrappers: []
  frame_stack: 2
  action_mask: false
  index_kwarg:
  info_keys: []
  backend: gymnasium
  clip_rewards: false
  atari:
algorithm:
  name: ppo
  gamma: 0.99
  lr: 0.001
  lr_decay_steps:
  lr_final_share: 0.1
  unroll: 32
  momentum: 0.9
  muon_lr: 0.0
  muon_decay_steps:
  max_grad_norm: 0.5
  scale_rewards: true
  batch_steps: 128
  max_lag: 0
  curiosity:
  auxiliary:
  transfer:
  entropy_weight: 0.001
  value_weight: 0.5
  normalize_advantages: true
  gae_lambda: 0.95
  clip: 0.2
  epochs: 4
  minibatch_steps: 256
network:
  name: mlp
  kwargs: {}
  max_pixels:
  hidden:
  - 4
  normalize_observations: true
  lstm: true
  lstm_size: 4
actors:
  count: 1
  max:
  envs: 4
  timeout_s: 120.0
  cpus: 1.0
  gpus: 0.0
  memory_gb: 0.0
  resources: {}
learner:
  device: cpu
  threads: 1
replay:
cluster:
  address: serial
  runtime_env:
    pip: []
    env_vars: {}
    working_dir:
stop:
  steps: 500
  seconds:
  return:
checkpoint:
  every_s: 300.0
  keep: 1
  mirror:
metrics:
  host: 127.0.0.1
  port:
  max_log_mb: 200.0
