# Pendulum with PPO's default hyperparameters.
env: {id: Pendulum-v1}
algorithm: {name: ppo}
stop: {return: -200, steps: 1e7}
