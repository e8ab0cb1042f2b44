"""A dataset's episodes, checked and encoded as a policy takes them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import zip_longest
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actors.datasets.files import open_storage
from actors.errors import InputError
from actors.networks.normalization import Moments
from actors.spaces.codecs import Codecs
from actors.spaces.descriptions import Description, describe_actions, describe_observations, leaves
from actors.spaces.observations import MASK_KEY

_BYTES_MEASURED = 4 << 20  # Of each episode's observations, for the normaliser


class Demonstration(NamedTuple):
    """An episode of T steps. One with no end flag counts as cut off by a time limit."""

    observations: NDArray  # [T + 1, ...]
    actions: NDArray  # [T, ...]
    terminated: bool
    score: float


@dataclass(frozen=True)
class Dataset:
    """What is known of a dataset once all of it has been checked. Episodes stay on the disk."""

    name: str
    lengths: NDArray[np.int64]
    moments: Moments  # Of its observations
    mean_return: float

    @classmethod
    def check(
        cls,
        name: str,
        observations: Description,
        actions: Description,
        codecs: Codecs,
        measure: Callable[[NDArray], Moments],
    ) -> Dataset:
        storage = open_storage(name)
        _require_alike(
            name, "observation", describe_observations(storage.observation_space), observations
        )
        _require_alike(name, "action", describe_actions(storage.action_space), actions)
        lengths, total, moments = [], 0.0, None
        for episode in read_episodes(name, range(storage.total_episodes), codecs):
            lengths.append(len(episode.actions))
            seen, total = episode.observations[:-1], total + episode.score
            measured = measure(seen[:: 1 + seen.nbytes // _BYTES_MEASURED])
            moments = moments.merge(measured) if moments else measured
        assert moments
        return cls(name, np.array(lengths), moments, total / len(lengths))


def read_episodes(name: str, numbers: Sequence[int], codecs: Codecs) -> Iterator[Demonstration]:
    episodes = iter(open_storage(name).get_episodes(numbers))
    for number in numbers:
        try:
            yield _encode(next(episodes), codecs)
        except _Flaw as flaw:
            raise InputError(
                f"data.path: in episode {number} of {name}, {flaw}. Correct that episode, or "
                "record the dataset again."
            ) from None
        except Exception as error:
            raise InputError(
                f"data.path: episode {number} of {name} cannot be read, as when a file is cut "
                f"short ({error!r}). Copy or record the dataset again."
            ) from error


class _Flaw(Exception):
    """The text names the field."""


def _encode(episode: dict[str, Any], codecs: Codecs) -> Demonstration:
    (codec, action_codec), steps = codecs, len(episode["actions"])
    if not steps:
        raise _Flaw("actions is empty")
    for part in codec.parts:
        values, field = reduce(getitem, part.path, episode["observations"]), _field(part.path)
        if len(values) != steps + 1:
            raise _Flaw(
                f"{field} has {len(values)} entries for {steps} actions, and needs one more than "
                "those, since the final observation counts too"
            )
        if list(np.shape(values)[1:]) != part.description.get("shape", list(np.shape(values)[1:])):
            raise _Flaw(f"{field} has the shape {np.shape(values)[1:]}, unlike its space")
    for field in ("rewards", "terminations", "truncations"):
        if np.size(episode[field]) != steps:
            raise _Flaw(f"{field} has {np.size(episode[field])} entries for {steps} actions")
        _require_finite(field, np.reshape(episode[field], (steps, 1)))
        if field != "rewards" and np.ravel(episode[field])[:-1].any():
            raise _Flaw(f"{field} is true before the last step, so it holds several episodes")
    try:
        actions = action_codec.encode(episode["actions"])
    except ValueError as error:
        raise _Flaw(f"of the actions, {error}") from None
    masks = _masks(episode, actions, codecs)
    try:
        observations = codec.encode(episode["observations"], steps + 1, masks)
    except ValueError:
        raise _Flaw("one of the observations lies outside its space") from None
    _require_finite("observations", codec.floats(observations))
    ends = bool(np.ravel(episode["terminations"])[-1])
    return Demonstration(observations, actions, ends, float(np.sum(episode["rewards"])))


def _masks(episode: dict[str, Any], actions: NDArray, codecs: Codecs) -> NDArray | None:
    """Where a dataset has none, all actions count as allowed."""
    codec, action_codec = codecs
    holder = episode["observations"] if codec.holds_mask else episode.get("infos") or {}
    if not codec.mask_size or MASK_KEY not in holder:
        return None
    if len(given := holder[MASK_KEY]) != len(actions) + 1:
        raise _Flaw(f"{MASK_KEY} has {len(given)} entries, and needs one for each observation")
    masks = action_codec.read_masks(given, codec.holds_mask)
    if not (allowed := action_codec.allows(masks[:-1], actions)).all():
        raise _Flaw(f"actions has one at step {allowed.argmin()} that its {MASK_KEY} forbids")
    return masks


def _require_finite(field: str, rows: NDArray) -> None:
    if not (finite := np.isfinite(rows).all(1)).all():
        raise _Flaw(f"{field} holds a NaN or an infinity at step {finite.argmin()}")


def _field(path: Sequence[str | int]) -> str:
    return "observations" + "".join(f"[{key!r}]" for key in path)


def _require_alike(name: str, kind: str, theirs: Description, ours: Description) -> None:
    def form(leaf: Any) -> Any:
        """Datasets often hold floats in another precision than their env gives."""
        is_bytes = kind == "observation" and leaf and leaf[1].get("dtype") == "uint8"
        bounds = {
            key: np.float32(leaf[1][key]).tolist()
            for key in ("low", "high")
            if leaf and key in leaf[1]
        }
        return leaf and (leaf[0], leaf[1] | bounds | {"dtype": is_bytes, "axes": None})

    for found, due in zip_longest(leaves(theirs), leaves(ours)):
        if form(found) != form(due):
            shown = [
                f"{list(each[0]) or ''}{each[1]}" if each else "nothing" for each in (found, due)
            ]
            raise InputError(
                f"data.path: the {kind} space of {name} differs from the env's. It has "
                f"{shown[0]:.300} where the env has {shown[1]:.300}. Give the env, with its "
                "wrappers, that the dataset was recorded in."
            )
