# PPO with curiosity on a 20x20 lake, whose only reward is too far away for random play to find.
env:
  id: FrozenLake-v1
  kwargs:
    is_slippery: false
    max_episode_steps: 60
    desc:
      - SFFFFFFFFFFFFFFFFFFF
      - &ice FFFFFFFFFFFFFFFFFFFF
      - *ice
      - *ice
      - *ice
      - *ice
      - *ice
      - *ice
      - *ice
      - *ice
      - *ice
      - *ice
      - *ice
      - *ice
      - *ice
      - *ice
      - *ice
      - *ice
      - *ice
      - FFFFFFFFFFFFFFFFFFFG
algorithm: {name: ppo, curiosity: {}}
network: {normalize_observations: false}
stop: {return: 0.9, steps: 4e5}
