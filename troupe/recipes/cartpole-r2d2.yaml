# CartPole with R2D2.
env: {id: CartPole-v1}
algorithm: {name: r2d2}
stop: {return: 475, steps: 5e6}
