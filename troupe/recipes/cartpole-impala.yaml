# CartPole with IMPALA.
env: {id: CartPole-v1}
algorithm: {name: impala}
stop: {return: 475, steps: 5e6}
