"""Describing spaces, and encoding observations and actions."""
