"""The algorithms. Each is a file here that defines an `ALGORITHM`, and goes by that file's name."""

import importlib
import pkgutil

from actors import plugins
from learner.protocol import Algorithm

ALGORITHMS: dict[str, Algorithm] = {
    file.name.rpartition(".")[2]: module.ALGORITHM
    for file in pkgutil.walk_packages(__path__, f"{__name__}.")
    if hasattr(module := importlib.import_module(file.name), "ALGORITHM")
}


def find_algorithm(name: str) -> Algorithm:
    """One of ours, or the user's own as `module:Name`."""
    return ALGORITHMS.get(name) or plugins.find(name, "algorithm.name", Algorithm, "Algorithm")
