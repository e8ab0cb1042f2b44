# MuJoCo's Swimmer with evolution strategies (needs the mujoco extra).
env: {id: Swimmer-v5}
# Narrower perturbations stall near 45, where the swimmer only bends once and glides.
algorithm: {name: es, population: 16, centre_episodes: 4, sigma: 1, lr: 0.5}
network: {hidden: [], normalize_observations: false}
stop: {return: 345, steps: 2e7}
