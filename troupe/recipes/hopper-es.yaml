# MuJoCo's Hopper with evolution strategies (needs the mujoco extra).
env: {id: Hopper-v5}
algorithm:
  name: es
  population: 32
  centre_episodes: 2
  sigma: 0.1
  lr: 0.03
  survival_bonus: 1  # Counted in, it makes standing still, worth 1,000, a trap.
network: {hidden: []}
stop: {return: 3000, steps: 5e7}
