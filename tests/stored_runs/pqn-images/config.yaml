seed: 0
out: /tmp/pqn-images
env:
  id: tiny_envs:Cue-v0
  kwargs:
    space: image
    length: 4
  wrappers: []
  frame_stack: 1
  action_mask: false
  index_kwarg:
  info_keys: []
  backend: gymnasium
  clip_rewards: false
  atari:
algorithm:
  name: pqn
  gamma: 0.99
  lr: 0.001
  lr_decay_steps:
  lr_final_share: 0.1
  unroll: 16
  momentum: 0.9
  muon_lr: 0.002
  muon_decay_steps: 600000
  max_grad_norm: 10.0
  scale_rewards: false
  batch_steps: 64
  max_lag: 0
  average_steps: 20000
  curiosity:
  auxiliary:
  transfer:
  epsilon_start: 1.0
  epsilon_end: 0.005
  epsilon_decay_steps: 20000
  q_lambda: 0.9
  epochs: 2
  minibatch_steps: 128
  detour_rate: 0.04
  detour_decay_steps: 200000
network:
  name: small_cnn
  kwargs: {}
  max_pixels: 16384
  hidden:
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
  steps: 1500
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
