# MountainCar, whose goal PPO finds only with curiosity.
env: {id: MountainCar-v0}
algorithm: {name: ppo, curiosity: {}}
stop: {return: -140, steps: 5e5}
