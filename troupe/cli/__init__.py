"""The commands."""

from troupe.cli.app import app, main

__all__ = ["app", "main"]
