# Acrobot with evolution strategies.
env: {id: Acrobot-v1}
algorithm: {name: es, population: 64, centre_episodes: 20}
stop: {return: -80, steps: 2e7}
