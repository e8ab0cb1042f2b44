# The fastest way to win Pong: PQN on small frames. Nothing but env.id and stop is about Pong.
env:
  id: ALE/Pong-v5
  atari: {frame_size: 42, sticky_actions: 0}
algorithm:
  name: pqn
  lr_decay_steps: 600_000
stop: {return: 18, steps: 2e6}
