# Shock hockey with hill climbing.
env: {id: troupe/Shock-v0}
algorithm: {name: hill_climb, population: 64, episodes_per_member: 16, sigma: 0.2, alpha: 0.5}
network: {hidden: [16]}
stop: {return: 0.92, steps: 2e8}
