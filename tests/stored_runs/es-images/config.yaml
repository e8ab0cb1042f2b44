seed: 0
out: /tmp/es-images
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
  name: es
  population: 8
  sigma: 0.02
  episodes_per_member: 1
  survival_bonus: 0.0
  max_episode_steps: auto
  noise_size: 100000
  centre_episodes: 10
  mirrored: true
  lr: 0.01
  weight_decay: 0.005
  virtual_batch: 8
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
  threads: 2
  cuda_graphs: true
replay:
cluster:
  address: serial
  runtime_env:
    pip: []
    env_vars: {}
    working_dir:
stop:
  steps: 400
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
