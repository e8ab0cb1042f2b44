# Pong with DQN as Mnih et al. (2015) set it up. It takes millions of timesteps.
env:
  id: ALE/Pong-v5
  atari: {sticky_actions: 0}
algorithm: {name: dqn}
stop: {return: 18, steps: 5e7}
