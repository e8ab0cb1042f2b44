"""The place of the replay service. No algorithm uses replay yet, so it is empty."""
