# Pendulum by planning through a learned model, in about a thousand timesteps.
env: {id: Pendulum-v1}
algorithm: {name: pets}
eval: {every_steps: 400}
stop: {return: -200, steps: 5000}
