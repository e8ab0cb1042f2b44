# LunarLander with PPO as it comes (needs the box2d extra).
env: {id: LunarLander-v3}
algorithm: {name: ppo}
stop: {return: 200, steps: 1e7}
