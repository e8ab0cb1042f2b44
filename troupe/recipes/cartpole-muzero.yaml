# CartPole by MuZero, which searches a model that it learns.
env: {id: CartPole-v1}
algorithm: {name: muzero}
stop: {return: 475, steps: 2e5}
