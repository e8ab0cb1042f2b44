"""Training a grid of settings with several seeds each."""

from troupe.sweeps.grid import sweep
from troupe.sweeps.results import Point, Sweep

__all__ = ["Point", "Sweep", "sweep"]
