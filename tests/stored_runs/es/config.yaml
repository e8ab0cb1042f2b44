seed: 0
out: /tmp/stored_runs/es
env:
  id: Pendulum-v1
  kwargs: {}
  backend: gymnasium
  clip_rewards: false
  atari:
algorithm:
  name: es
  population: 2
  sigma: 0.05
  episodes_per_member: 1
  max_episode_steps: auto
  noise_size: 1000
  centre_episodes: 1
  mirrored: true
  lr: 0.02
  weight_decay: 0.005
  virtual_batch: 0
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
