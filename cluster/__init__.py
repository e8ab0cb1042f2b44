"""Running an experiment: its schema, the loop, the actor pools and the run folder."""
