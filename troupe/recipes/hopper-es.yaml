# MuJoCo's Hopper with evolution strategies (needs the mujoco extra).
env: {id: Hopper-v5}
algorithm: {name: es, population: 48, centre_episodes: 4, sigma: 0.03, lr: 0.02}
network: {hidden: []}
stop: {return: 3050, steps: 5e7}
