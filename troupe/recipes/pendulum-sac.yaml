# Pendulum with SAC, in a few thousand timesteps.
env: {id: Pendulum-v1}
algorithm: {name: sac}
stop: {return: -200, steps: 30_000}
