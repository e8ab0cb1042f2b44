# Hexapawn by MENACE's boxes of beads: seconds.
env: {id: troupe/Hexapawn-v0}
algorithm: {name: menace}
stop: {steps: 2e5}
