# Shock hockey with evolution strategies.
env: {id: troupe/Shock-v0}
algorithm: {name: es, population: 1024, centre_episodes: 128, sigma: 0.1, lr: 0.03}
network: {hidden: [16]}
stop: {return: 0.92, steps: 2e8}
