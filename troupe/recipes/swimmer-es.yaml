# MuJoCo's Swimmer with evolution strategies (needs the mujoco extra).
env: {id: Swimmer-v5}
algorithm: {name: es, population: 32, centre_episodes: 4, sigma: 1, lr: 0.5}
network: {hidden: []}
stop: {return: 345, steps: 2e7}
