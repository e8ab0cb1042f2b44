seed: 0
out: /tmp/ppo-addons
env:
  id: Pendulum-v1
  kwargs:
    max_episode_steps: 10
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
  unroll: 16
  momentum: 0.9
  muon_lr: 0.0
  muon_decay_steps:
  max_grad_norm: 0.5
  scale_rewards: true
  batch_steps: 64
  max_lag: 0
  average_steps:
  curiosity:
    weight: 0.05
    lr: 0.001
  auxiliary:
    pixel_control: 0.0
    reward_prediction: 0.0
    value_replay: 1.0
    replay_steps: 8192
    unrolls: 4
  transfer:
  entropy_weight: 0.0
  value_weight: 0.5
  normalize_advantages: true
  gae_lambda: 0.95
  clip: 0.2
  epochs: 8
  minibatch_steps: 256
network:
  name: mlp
  kwargs: {}
  max_pixels:
  hidden:
  - 8
  normalize_observations: true
  lstm: false
  lstm_size: 64
  precision: float32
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
stop:
  steps: 300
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
