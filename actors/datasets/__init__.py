"""Datasets of episodes, in Minari's format."""
