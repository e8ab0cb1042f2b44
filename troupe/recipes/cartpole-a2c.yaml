# CartPole with A2C.
env: {id: CartPole-v1}
algorithm: {name: a2c}
stop: {return: 475, steps: 5e6}
