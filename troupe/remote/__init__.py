"""A cluster as the laptop sees it, and submitting runs to it."""
