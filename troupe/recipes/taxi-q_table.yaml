# Taxi with a table of Q values.
env: {id: Taxi-v4}
algorithm: {name: q_table}
stop: {steps: 1e6}
