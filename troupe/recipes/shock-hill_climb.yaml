# Shock hockey with hill climbing, on a linear policy.
env: {id: troupe/Shock-v0}
algorithm:
  name: hill_climb
  population: 255
  episodes_per_member: 4
  sigma: 0.2
  scale_by_fitness: true
  alpha: 8
stop: {steps: 3e7}  # No stop.return: each generation measures it on too few episodes.
