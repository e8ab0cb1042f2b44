# Checkers as Samuel learned it: a linear evaluator, trained by its own search.
env: {id: open_spiel/checkers}
algorithm: {name: samuel}
stop: {steps: 2e4}
