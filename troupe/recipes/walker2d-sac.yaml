# Walker2d with SAC. It needs the mujoco extra.
env: {id: Walker2d-v5}
algorithm: {name: sac, n_step: 2}
stop: {return: 3500, steps: 1e6}
