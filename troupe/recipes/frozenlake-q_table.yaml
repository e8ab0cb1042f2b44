# The slippery frozen lake with a table of Q values.
env: {id: FrozenLake-v1}
algorithm: {name: q_table}
stop: {steps: 1e6}
