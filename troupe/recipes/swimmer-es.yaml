# MuJoCo's Swimmer with evolution strategies (needs the mujoco extra).
env: {id: Swimmer-v5}
algorithm: {name: es, population: 24, centre_episodes: 4, sigma: 0.1, lr: 0.1}
network: {hidden: []}
stop: {return: 345, steps: 2e7}
