# MuJoCo's Hopper with evolution strategies (needs the mujoco extra).
env: {id: Hopper-v5}
algorithm:
  name: es
  population: 32
  centre_episodes: 2
  sigma: 0.1
  lr: 0.03
  survival_bonus: 1  # With this bonus in the fitness, standing still is a local optimum of 1,000.
network: {hidden: []}
stop: {return: 3000, steps: 5e7}
