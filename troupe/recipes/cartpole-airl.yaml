# CartPole from 20 episodes, with AIRL, which also learns a reward. The file says how to record them.
#   troupe train cartpole out=runs/cartpole-expert
#   troupe record runs/cartpole-expert data/cartpole
env: {id: CartPole-v1}
algorithm: {name: airl}
data: {path: data/cartpole}
stop: {return: 475, steps: 2e6}
