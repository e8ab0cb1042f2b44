# The quickest first run: CartPole, solved in seconds.
env: {id: CartPole-v1}
algorithm: {name: ppo}
stop: {return: 475, steps: 5e6}
