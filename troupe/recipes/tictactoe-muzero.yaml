# Tic-tac-toe by MuZero, which is not told the rules: a few minutes.
env: {id: troupe/TicTacToe-v0}
algorithm: {name: muzero}
stop: {steps: 4e5}
