# Pong with evolution strategies, as Salimans et al. ran it. It needs hundreds of cores.
# Unverified: expect up to 250 million timesteps, or about 70 core-hours.
env:
  id: ALE/Pong-v5
  atari: {sticky_actions: 0}
algorithm: {name: es, population: 256, max_episode_steps: 5000}
network: {name: mnih2013}
actors: {envs: 16}
stop: {return: 18, steps: 2.5e8}
