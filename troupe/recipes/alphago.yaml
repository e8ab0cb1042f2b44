# Connect Four as AlphaGo learned Go: from recorded games, with rollouts.
# First: troupe record RUN data/connectfour --episodes 2000
# Unverified: it has never been run in full, which takes ten minutes.
env: {id: troupe/ConnectFour-v0}
data: {path: data/connectfour}
algorithm: {name: alphazero, root: puct, simulations: 64, rollout_weight: 0.5}
stop: {seconds: 600}
