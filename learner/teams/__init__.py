"""Several agents: an algorithm's own actor and learner for each policy, and the league."""
