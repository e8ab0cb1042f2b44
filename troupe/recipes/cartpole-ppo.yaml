# CartPole with PPO.
env: {id: CartPole-v1}
algorithm: {name: ppo}
stop: {return: 475, steps: 5e6}
