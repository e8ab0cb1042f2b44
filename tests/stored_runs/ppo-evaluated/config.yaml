seed: 0
out: /tmp/ppo-evaluated
env:
  id: CartPole-v1
  kwargs: {}
  wrappers: []
  frame_stack: 1
  action_mask: false
  index_kwarg:
  info_keys: []
  backend: gymnasium
  clip_rewards: false
  atari:
algorithm:
  name: ppo
  gamma: 0.99
  lr: 0.003
  lr_decay_steps:
  lr_final_share: 0.1
  momentum: 0.9
  muon_lr: 0.0
  muon_decay_steps:
  max_grad_norm: 0.5
  scale_rewards: true
  unroll: 16
  batch_steps: 64
  max_lag: 0
  average_steps:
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
  target_kl:
network:
  name: mlp
  kwargs: {}
  image_channels: auto
  max_pixels:
  hidden:
  - 8
  activation: relu
  log_std_init: -0.5
  normalize_observations: true
  lstm: false
  lstm_size: 64
  precision: auto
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
  cuda_graphs: true
replay:
cluster:
  address: serial
  runtime_env:
    pip: []
    env_vars: {}
    working_dir:
eval:
  every_s: auto
  every_steps: 200
  episodes: 3
  mode: sampled
  env:
    kwargs:
      max_episode_steps: 40
    wrappers:
stop:
  steps: 600
  updates:
  seconds:
  return:
checkpoint:
  every_s: 300.0
  every_steps:
  keep: 1
  mirror:
metrics:
  host: 127.0.0.1
  port:
  trackers: []
  max_log_mb: 200.0
callbacks: []
