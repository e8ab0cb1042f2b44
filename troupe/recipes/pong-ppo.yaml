# Pong with PPO, on 84x84 frames and the nature network.
# Unverified: expect 1 to 3 million timesteps, which is 40 minutes to 2 hours on two cores.
env:
  id: ALE/Pong-v5
  atari: {sticky_actions: 0}
algorithm:
  name: ppo
  lr_decay_steps: 5e6
stop: {return: 18, steps: 1e7}
