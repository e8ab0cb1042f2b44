"""The settings, actors and learner that algorithms build on."""
