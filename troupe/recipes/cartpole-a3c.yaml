# CartPole with A3C.
env: {id: CartPole-v1}
algorithm: {name: a3c}
stop: {return: 475, steps: 5e6}
