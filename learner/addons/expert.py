"""An expert that labels encoded observations: a saved policy, or the user's function."""

import json
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from actors import plugins
from actors.agent import Arrays
from actors.errors import InputError
from actors.evaluation.trained_policy import TrainedPolicy
from actors.files import input_path
from actors.policies.base import PolicySpec
from actors.policies.registry import make_policy
from actors.spaces.codecs import Codecs
from learner import checkpoints
from learner.checkpoints import Checkpoint

_KEY = "algorithm.expert"


def is_function(name: str) -> bool:
    return ":" in name and "/" not in name and not input_path(name).exists()


def find_function(name: str) -> Callable[..., Any]:
    return plugins.find(name, _KEY, Callable, "function")  # type: ignore[arg-type]


def find_run(name: str) -> Checkpoint:
    if (path := input_path(name)).is_file():
        return checkpoints.load(path)
    if not (path / "checkpoints").is_dir():
        raise InputError(f"{_KEY}: {name} holds no run. Give a run folder, or module:function.")
    return checkpoints.load_newest(path / "checkpoints")


def as_arrays(run: Checkpoint) -> Arrays:
    """All that an actor on another machine needs of it."""
    about = json.dumps([asdict(run.spec), run.run["mode"]]).encode()
    return {name: each.numpy() for name, each in run.weights.items()} | {
        "": np.frombuffer(about, np.uint8)
    }


class Expert:
    def __init__(self, name: str, arrays: Arrays, codecs: Codecs, seed: int) -> None:
        """`arrays` are those of its run, or empty for a function."""
        self._name, self._codecs, self._player = name, codecs, None
        if not arrays:
            self._function = find_function(name)
            self._takes_mask = "mask" in plugins.parameters(self._function).parameters
            return
        fields, mode = json.loads(arrays[""].tobytes())
        policy = make_policy(PolicySpec(**fields))
        policy.load_state_dict({key: torch.tensor(each) for key, each in arrays.items() if key})
        self._player = TrainedPolicy(policy, mode)
        self._player.reset(seed)

    def begin(self, ids: NDArray) -> None:
        if self._player:
            self._player.reset(rows=ids)

    def label(self, encoded: NDArray, playing: NDArray) -> NDArray:
        """Encoded actions for the envs that are `playing`. The others show a final observation."""
        codec, actions = self._codecs
        seen, masks = codec.decode_each(encoded), codec.split_arrays(encoded)[1]
        rows = playing.nonzero()[0].tolist()
        if self._player:
            chosen = self._player.act_batch(seen, masks)[rows]
        else:
            given = masks > 0 if masks is not None and self._takes_mask else None
            chosen = [
                self._function(seen[i], **{} if given is None else {"mask": given[i]}) for i in rows
            ]
        try:
            labels = actions.encode(chosen)
            if masks is not None and not actions.allows(masks[rows], labels).all():
                raise ValueError("one is forbidden by its mask, which a parameter `mask` would get")
        except ValueError as error:
            raise InputError(
                f"{_KEY}: of the actions of {self._name}, {error}. Correct it."
            ) from None
        return labels
