# Tic-tac-toe by MENACE's boxes of beads: seconds.
env: {id: troupe/TicTacToe-v0}
algorithm: {name: menace}
stop: {steps: 4e6}
