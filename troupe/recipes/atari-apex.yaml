# Ape-X with the paper's hyperparameters, for a Ray cluster with a GPU. Set env.id to your game.
# Unverified: the paper took five days, on 360 cores and a GPU.
env:
  id: ALE/Breakout-v5
  atari: {sticky_actions: 0, max_frames: 50_000}
algorithm:
  name: apex
  unroll: 48  # The paper has rollouts of 50 timesteps; 48 fills the replay buffer's chunks of 8.
  batch_size: 512
  samples_per_insert: null
  target_every: 2500
  publish_every: 50  # About the paper's 400 frames for each actor
  layer_norm: false
  optimizer: rmsprop
  lr: 6.25e-5
  rmsprop_epsilon: 1.5e-7
  muon_lr: 0
  max_grad_norm: 40
  beta_steps: null
network: {normalize_observations: false}
actors: {count: 45, envs: 8}  # 360 environments
replay: {capacity: 2e6, min_size: 50_000}
cluster: {address: auto}
stop: {steps: 5.7e9}
