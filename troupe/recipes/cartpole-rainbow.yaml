# CartPole with Rainbow.
env: {id: CartPole-v1}
algorithm: {name: rainbow}
stop: {return: 475, steps: 5e6}
