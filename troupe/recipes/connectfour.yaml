# Connect Four by AlphaZero: a strong player in ten minutes.
env: {id: troupe/ConnectFour-v0}
algorithm: {name: alphazero}
stop: {seconds: 600}
