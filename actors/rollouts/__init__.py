"""Collecting experience: unrolls, whole episodes and replay items."""
