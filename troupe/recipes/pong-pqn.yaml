# Pong with PQN, on 84x84 frames and the nature network.
# Unverified: expect about a million timesteps, or half an hour on two cores.
env:
  id: ALE/Pong-v5
  atari: {sticky_actions: 0}
algorithm:
  name: pqn
  lr_decay_steps: 5e6
stop: {return: 18, steps: 1e7}
