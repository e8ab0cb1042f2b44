seed: 0
out: /tmp/apex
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
  name: apex
  gamma: 0.99
  lr: 0.001
  lr_decay_steps:
  lr_final_share: 0.1
  unroll: 16
  momentum: 0.9
  muon_lr: 0.0
  muon_decay_steps:
  max_grad_norm: 10.0
  scale_rewards: true
  batch_size: 32
  samples_per_insert: 8.0
  n_step: 3
  double_q: true
  dueling: true
  prioritized: true
  target_every: 50
  layer_norm: true
  priority_alpha: 0.6
  beta_start: 0.4
  beta_steps: 1000000
  error_clip:
  optimizer: adam
  rmsprop_epsilon: 1e-05
  publish_every: 4
  scored_share: 0.25
  score_epsilon: 0.005
  epsilon_base: 0.4
  epsilon_exponent: 7.0
network:
  name: mlp
  kwargs: {}
  max_pixels:
  hidden:
  - 4
  normalize_observations: true
  lstm: false
  lstm_size: 64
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
  capacity: 300
  max_bytes:
  min_size: 100
  store: memory
  shards: 1
  redis_url:
  redis_password_env: TROUPE_REDIS_PASSWORD
  resources: {}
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
