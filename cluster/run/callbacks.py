"""The user's functions that a run calls as it goes."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from actors import plugins
from actors.errors import InputError
from cluster.config.schema import Experiment
from cluster.metrics.tracker import INFO_PREFIX, TIME_PREFIX, Snapshot, Tracker

type Kind = Literal["metrics", "evaluation", "checkpoint", "end"]
type Callback = Callable[[Event], object]
MAX_LOGGED = 1000


def find_callbacks(experiment: Experiment, given: Sequence[Callback]) -> list[Callback]:
    if not isinstance(given, list | tuple) or not all(map(callable, given)):
        raise InputError("callbacks= takes a list of functions, each of which takes one event.")
    for name in experiment.callbacks:
        if not all(name.partition(":")):
            raise InputError(f"callbacks has {name!r}. Write module:function.")
    kind: Any = Callable
    return [*(plugins.find(n, "callbacks", kind, "function") for n in experiment.callbacks), *given]


class Callbacks:
    """They are called in order, by the thread that trains."""

    def __init__(
        self, functions: Sequence[Callback], experiment: Experiment, tracker: Tracker, stored: str
    ) -> None:
        """`stored` is the `env_attributes` of the run so far."""
        self.tracker, self.is_envpool = tracker, experiment.env.backend == "envpool"
        self.has_no_attributes = False  # Whether troupe plays the env's rules in batches
        self.env_attributes: dict[str, Any] = json.loads(stored)
        self.on_env_attributes: Callable[[dict[str, Any]], None] = lambda _: None
        self.wants_stop, self._functions = False, functions

    def call(self, kind: Kind) -> None:
        for function in self._functions:
            function(Event(kind, self))


class Event:
    """What a callback is given."""

    def __init__(self, kind: Kind, callbacks: Callbacks) -> None:
        self.kind, self._callbacks, self._tracker = kind, callbacks, callbacks.tracker
        self.evaluation = self._tracker.evaluation  # The last line of evaluations.jsonl
        self.metrics: Snapshot = self._tracker.snapshot()

    def log(self, metrics: Mapping[str, float]) -> None:
        """Add metrics of your own. Each keeps its value until it is logged again."""
        tracker = self._tracker
        for name in metrics:
            is_ours = name in self.metrics and name not in tracker.logged
            if not isinstance(name, str) or is_ours or name.startswith((INFO_PREFIX, TIME_PREFIX)):
                raise InputError(f"event.log: {name!r} is no free name for a metric. Use another.")
        try:
            logged = tracker.logged | {name: float(value) for name, value in metrics.items()}
        except (TypeError, ValueError) as error:
            raise InputError(f"event.log takes one number for each name: {error}.") from error
        if len(logged) > MAX_LOGGED:
            raise InputError(f"event.log takes {MAX_LOGGED:,} names in a run. Reuse the names.")
        tracker.logged = logged

    def set_env_attr(self, name: str, value: Any) -> None:
        """Set it on every training env, from the next rollout on, and after a resume too."""
        callbacks = self._callbacks
        if callbacks.is_envpool:
            raise InputError("set_env_attr cannot reach into EnvPool. Remove env.backend.")
        if callbacks.has_no_attributes:
            raise InputError("set_env_attr cannot reach into a game, or Shock for two.")
        try:
            value = json.loads(json.dumps(value, default=lambda each: each.tolist()))
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(
                f"set_env_attr: the value of {name} is saved with the run, so it must be made of "
                "numbers, text, booleans, lists and dicts."
            ) from error
        if (values := callbacks.env_attributes | {name: value}) != callbacks.env_attributes:
            callbacks.on_env_attributes(values)
            callbacks.env_attributes = values

    def stop(self) -> None:
        """End the run as a limit would."""
        self._callbacks.wants_stop = True
