# Cliff walking with a table of Q values.
env: {id: CliffWalking-v1}
algorithm: {name: q_table}
stop: {steps: 1e6}
