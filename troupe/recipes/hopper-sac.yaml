# Hopper with SAC. It needs the mujoco extra.
env: {id: Hopper-v5}
algorithm: {name: sac}
stop: {return: 3000, steps: 1e6}
