"""Pools of actors, and supervising and scaling them."""
