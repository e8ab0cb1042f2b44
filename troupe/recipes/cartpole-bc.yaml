# Clone 20 episodes of CartPole. The file says how to record them.
#   troupe train cartpole out=runs/cartpole-expert
#   troupe record runs/cartpole-expert data/cartpole
env: {id: CartPole-v1}
algorithm: {name: bc}
data: {path: data/cartpole}
stop: {return: 475, updates: 20_000}
