# CartPole from 20 episodes, with GAIL. The file says how to record them.
#   troupe train cartpole out=runs/cartpole-expert
#   troupe record runs/cartpole-expert data/cartpole
env: {id: CartPole-v1}
algorithm: {name: gail}
data: {path: data/cartpole}
stop: {return: 475, steps: 1e6}
