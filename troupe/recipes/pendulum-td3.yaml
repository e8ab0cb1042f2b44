# Pendulum with TD3, in a few thousand timesteps.
env: {id: Pendulum-v1}
algorithm: {name: td3}
stop: {return: -200, steps: 30_000}
