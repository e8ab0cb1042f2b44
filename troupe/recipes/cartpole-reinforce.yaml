# CartPole with REINFORCE.
env: {id: CartPole-v1}
algorithm: {name: reinforce}
stop: {return: 475, steps: 5e6}
