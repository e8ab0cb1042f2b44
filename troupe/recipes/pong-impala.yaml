# Pong with IMPALA, on 84x84 frames and the nature network.
env:
  id: ALE/Pong-v5
  atari: {sticky_actions: 0}
algorithm:
  name: impala
  lr_decay_steps: 5e6
stop: {return: 18, steps: 1e7}
