# Leduc poker by self-play, towards a policy that cannot be exploited.
env: {id: open_spiel/leduc_poker}
algorithm: {name: ppo}
stop: {seconds: 1200}
