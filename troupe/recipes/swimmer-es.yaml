# MuJoCo's Swimmer with evolution strategies (needs the mujoco extra).
env: {id: Swimmer-v5}
algorithm:
  name: es
  population: 16
  centre_episodes: 4
  lr: 0.5
  # If sigma is small beside the weights, the return stalls near 45: one bend, then a glide.
  sigma: 1
  weight_decay: 0.08
network: {hidden: [], normalize_observations: false}
stop: {return: 345, steps: 2e7}
