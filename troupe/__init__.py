"""troupe: distributed actor-learner deep reinforcement learning."""

import importlib
import importlib.util
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if sys.platform == "win32":  # troupe's locks and process handling are those of POSIX.
    raise ImportError("troupe does not run on Windows itself. Use WSL: wsl --install")

if TYPE_CHECKING:
    from actors.errors import InputError, RunError
    from cluster.run.result import Run
    from learner.algorithms.imitation.maxent_irl import maxent_irl
    from learner.algorithms.value_iteration import value_iteration
    from replay_server.client import ReplayClient
    from replay_server.errors import ReplayError
    from troupe.api import resume, train
    from troupe.learned_rewards import LearnedRewards, load_reward
    from troupe.matches import load_player, match
    from troupe.plots import plot
    from troupe.router import Router
    from troupe.saved import evaluate, export, load_policy, make_env, record
    from troupe.sweeps import sweep

_HOMES = {
    **dict.fromkeys(("InputError", "RunError"), "actors.errors"),
    **dict.fromkeys(("evaluate", "export", "load_policy", "make_env", "record"), "troupe.saved"),
    **dict.fromkeys(("Run", "resume", "train"), "troupe.api"),
    **dict.fromkeys(("ReplayClient", "ReplayError"), "replay_server.client"),
    "value_iteration": "learner.algorithms.value_iteration",
    "maxent_irl": "learner.algorithms.imitation.maxent_irl",
    **dict.fromkeys(("LearnedRewards", "load_reward"), "troupe.learned_rewards"),
    **dict.fromkeys(("load_player", "match"), "troupe.matches"),
    "Router": "troupe.router",
    "plot": "troupe.plots",
    "sweep": "troupe.sweeps",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    # Torch takes seconds to import, and neither `troupe --help` nor a replay client needs it.
    if name in __all__:
        return getattr(importlib.import_module(_HOMES[name]), name)
    if name == "extend":
        return importlib.import_module("troupe.extend")
    raise AttributeError(f"module 'troupe' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "extend"]


def _refuse_shadows() -> None:
    """troupe's other packages have plain names, which a user's own modules may have too."""
    for name in ("actors", "cluster", "learner", "replay_server"):
        spec = importlib.util.find_spec(name)
        ours = Path(__file__).parent.with_name(name) / "__init__.py"
        if spec and spec.origin and not ours.samefile(spec.origin):
            raise ImportError(
                f"{spec.origin} hides troupe's own package {name!r}. Rename it, or run your "
                "script from another folder."
            )


# Torch reads this once, as it loads. Its idle threads would otherwise spin for milliseconds, which
# starves actors and makes an update up to ten times slower on a busy machine.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")

# The command orders its own import path, and must not wait for Gymnasium just to print help.
if [Path(word).name for word in sys.orig_argv[1:3] if word != "-m"][:1] != ["troupe"]:
    _refuse_shadows()
    importlib.import_module("actors.envs.built_in")  # So that gymnasium.make knows them.
