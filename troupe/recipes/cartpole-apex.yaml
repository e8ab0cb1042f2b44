# CartPole with Ape-X.
env: {id: CartPole-v1}
algorithm: {name: apex}
stop: {return: 475, steps: 5e6}
