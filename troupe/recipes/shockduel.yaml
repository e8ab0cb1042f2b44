# Shock for two, by a league of past selves and an exploiter.
env: {id: troupe/ShockDuel-v0}
algorithm: {name: ppo, gamma: 0.995, batch_steps: 16384, minibatch_steps: 2048, epochs: 2, lr: 1e-3}
league: {opponents: prioritized, exploiters: 1}
stop: {seconds: 900}
