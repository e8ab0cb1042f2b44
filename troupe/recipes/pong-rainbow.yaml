# Pong with Rainbow on small frames, for a few CPU cores.
env:
  id: ALE/Pong-v5
  atari: {frame_size: 42, sticky_actions: 0}
algorithm:
  name: rainbow
  # On Pong, atoms without Munchausen's targets learn far sooner than quantiles.
  value_range: [-3, 3]
  munchausen: 0
  n_step: 8
  batch_size: 128
  target_every: 25
  scored_share: 0.6  # With a smaller share, 20 games take so long that return_mean lags.
  score_epsilon: 0.002
replay: {capacity: 200_000, min_size: 5000}
stop: {return: 18, steps: 5e6}
