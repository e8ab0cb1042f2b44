# CartPole with DAgger, which asks an expert. The file says how to train one.
#   troupe train cartpole out=runs/cartpole-expert
env: {id: CartPole-v1}
algorithm: {name: dagger, expert: runs/cartpole-expert}
stop: {return: 475, steps: 3e5}
