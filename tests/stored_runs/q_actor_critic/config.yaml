seed: 0
out: /tmp/q_actor_critic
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
  name: q_actor_critic
  gamma: 0.99
  lr: 0.003
  lr_decay_steps:
  lr_final_share: 0.1
  unroll: 16
  momentum: 0.5
  muon_lr: 0.0
  muon_decay_steps:
  max_grad_norm: 0.5
  scale_rewards: true
  batch_steps: 64
  max_lag: 0
  average_steps:
  curiosity:
  auxiliary:
  transfer:
  entropy_weight: 0.001
  value_weight: 0.5
  normalize_advantages: true
  td_lambda: 0.9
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
  steps: 600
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
