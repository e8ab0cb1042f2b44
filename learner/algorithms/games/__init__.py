"""The algorithms that learn games by self-play."""
