# Pong with DQN as Mnih et al. (2015) set it up.
# Unverified: expect 2 to 5 million timesteps, which is 6 to 15 hours on two cores.
env:
  id: ALE/Pong-v5
  atari: {sticky_actions: 0}
algorithm: {name: dqn}
stop: {return: 18, steps: 5e7}
