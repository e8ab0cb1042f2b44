# Four rooms with option-critic.
env: {id: troupe/FourRooms-v0}
algorithm: {name: option_critic}
stop: {steps: 5e5}
