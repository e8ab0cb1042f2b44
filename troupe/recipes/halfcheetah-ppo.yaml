# MuJoCo's HalfCheetah with PPO's default hyperparameters (needs the mujoco extra).
env: {id: HalfCheetah-v5}
algorithm: {name: ppo}
stop: {return: 3000, steps: 2e7}
