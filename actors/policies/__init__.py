"""Policies, and the agents that choose actions with them."""
