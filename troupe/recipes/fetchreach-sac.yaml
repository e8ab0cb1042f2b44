# A robot arm reaches for a goal, with SAC and hindsight. It needs the envpool extra.
env: {id: FetchReach-v4, backend: envpool}
algorithm: {name: sac, her: true, her_reward: "troupe.goal_rewards:within_5_cm", gamma: 0.95}
stop: {return: -3, steps: 20_000}
