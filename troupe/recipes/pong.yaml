# The fastest way to win Pong: PQN on small frames. Only env.id and stop are about Pong.
env:
  id: ALE/Pong-v5
  atari: {frame_size: 42, sticky_actions: 0, life_loss: true}
algorithm:
  name: pqn
  unroll: 42
  batch_steps: 1008  # 24 environments
  lr_decay_steps: 600_000
  lr_final_share: 0.5
  epsilon_end: 0.002
stop: {return: 18, steps: 2e6}
