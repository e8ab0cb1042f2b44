# CartPole with DQN.
env: {id: CartPole-v1}
algorithm: {name: dqn}
stop: {return: 475, steps: 5e6}
