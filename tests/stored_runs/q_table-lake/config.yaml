seed: 0
out: /tmp/q_table-lake
env:
  id: FrozenLake-v1
  kwargs:
    is_slippery: false
  wrappers: []
  frame_stack: 1
  action_mask: false
  index_kwarg:
  info_keys: []
  backend: gymnasium
  clip_rewards: false
  atari:
algorithm:
  name: q_table
  gamma: 0.99
  lr: 1.0
  lr_decay_steps: 500000
  lr_final_share: 0.01
  unroll: 16
  epsilon_start: 1.0
  epsilon_end: 0.1
  epsilon_decay_steps: 400000
network:
  name: mlp
  kwargs: {}
  max_pixels:
  hidden: []
  normalize_observations: false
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
  steps: 8000
  seconds:
  return:
checkpoint:
  every_s: 300.0
  keep: 1
  mirror:
metrics:
  host: 127.0.0.1
  port:
  max_log_mb: 0.01
