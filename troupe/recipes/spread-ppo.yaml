# Three agents learn to cover three landmarks, with a central critic. It needs mpe2.
env: {id: 'mpe2.simple_spread_v4:parallel_env'}
algorithm: {name: ppo}
stop: {seconds: 600}
