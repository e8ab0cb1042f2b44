# LunarLander with PPO's default hyperparameters (needs the box2d extra).
env: {id: LunarLander-v3}
algorithm: {name: ppo}
stop: {return: 200, steps: 1e7}
