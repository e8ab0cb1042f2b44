# Pong with A3C, on 84x84 frames and the nature network.
# Unverified: it has reached 15. Expect 1 to 2 million timesteps, or half an hour on two cores.
env:
  id: ALE/Pong-v5
  atari: {sticky_actions: 0}
algorithm:
  name: a3c
  lr: 4e-4
  lr_decay_steps: 3e6
  momentum: 0.8
  muon_lr: 1.5e-3
  muon_decay_steps: 3e6
stop: {return: 18, steps: 1e7}
