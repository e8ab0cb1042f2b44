# Hopper with SAC. It needs the mujoco extra.
env: {id: Hopper-v5}
algorithm: {name: sac, n_step: 2}
stop: {return: 3000, steps: 1e6}
