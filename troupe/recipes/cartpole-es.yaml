# CartPole with evolution strategies.
env: {id: CartPole-v1}
algorithm: {name: es, population: 64}
stop: {return: 500, steps: 2e7}
