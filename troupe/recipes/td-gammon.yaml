# Backgammon by TD(lambda) and self-play, as in TD-Gammon: ten minutes.
env: {id: troupe/Backgammon-v0}
algorithm: {name: td_lambda}
stop: {seconds: 600}
