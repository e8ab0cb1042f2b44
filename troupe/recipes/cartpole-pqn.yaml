# CartPole with PQN.
env: {id: CartPole-v1}
algorithm: {name: pqn}
stop: {return: 475, steps: 5e6}
