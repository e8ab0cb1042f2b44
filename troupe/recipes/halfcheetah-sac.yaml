# HalfCheetah with SAC. It needs the mujoco extra.
env: {id: HalfCheetah-v5}
algorithm: {name: sac}
stop: {return: 5000, steps: 1e6}
