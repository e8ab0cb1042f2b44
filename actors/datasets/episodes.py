"""A dataset's episodes, checked and encoded as a policy takes them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actors.datasets.files import has_jpegs, open_storage
from actors.errors import InputError
from actors.networks.normalization import Moments
from actors.process import require_memory
from actors.spaces.codecs import Codecs
from actors.spaces.descriptions import Description, describe_actions, describe_observations, leaves
from actors.spaces.observations import MASK_KEY

_EPISODES_PER_OPENING = 100
_COPIES_HELD = 4  # Of an episode, while it is read and encoded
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
    folder: str  # Where this machine has it
    lengths: NDArray[np.int64]
    moments: Moments  # Of its observations
    mean_return: float
    is_lossy: bool  # Whether its images are JPEGs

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
        spaces = [_part_of(storage.observation_space, path) for path, _ in leaves(observations)]
        for space, (path, due) in zip(spaces, leaves(observations), strict=True):
            _require_alike(name, _field(path), space, describe_observations, due)
        _require_alike(name, "actions", storage.action_space, describe_actions, actions)
        lengths, total, moments = [], 0.0, None
        for episode in _read(name, storage, range(storage.total_episodes), codecs):
            lengths.append(len(episode.actions))
            seen, total = episode.observations[:-1], total + episode.score
            measured = measure(seen[:: 1 + seen.nbytes // _BYTES_MEASURED])
            moments = moments.merge(measured) if moments else measured
        assert moments
        is_lossy, folder = has_jpegs(storage, spaces), str(storage.data_path)
        return cls(name, folder, np.array(lengths), moments, total / len(lengths), is_lossy)

    def read(self, numbers: Sequence[int], codecs: Codecs) -> Iterator[Demonstration]:
        return _read(self.name, open_storage(self.folder), numbers, codecs)


def _read(
    name: str, storage: Any, numbers: Sequence[int], codecs: Codecs
) -> Iterator[Demonstration]:
    # HDF5 keeps all that it has looked up until its file is closed, which these calls do.
    parts = [
        numbers[i : i + _EPISODES_PER_OPENING]
        for i in range(0, len(numbers), _EPISODES_PER_OPENING)
    ]
    episodes = chain.from_iterable(map(storage.get_episodes, parts))
    notes = chain.from_iterable(map(storage.get_episode_metadata, parts))
    for number in numbers:
        try:
            steps = next(notes).get("total_steps")
            size = _COPIES_HELD * int(steps or 0) * codecs.observations.nbytes
            require_memory(size, f"data.path: episode {number} of {name}", "Split it into several.")
            yield _encode(next(episodes), steps, codecs)
        except InputError:
            raise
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


def _encode(episode: dict[str, Any], stated_steps: int | None, codecs: Codecs) -> Demonstration:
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
        if part.is_bytes and (values != values.astype(np.uint8, copy=False)).any():
            raise _Flaw(f"{field} has {values.dtype} pixels that do not fit in uint8")
    for field in ("rewards", "terminations", "truncations"):
        if np.size(episode[field]) != steps:
            raise _Flaw(f"{field} has {np.size(episode[field])} entries for {steps} actions")
        _require_finite(field, np.reshape(episode[field], (steps, 1)))
        if field != "rewards" and np.ravel(episode[field])[:-1].any():
            raise _Flaw(f"{field} is true before the last step, so it holds several episodes")
    if stated_steps not in (None, steps):  # Arrow drops an action that has no observation after it.
        raise _Flaw(f"actions should have {stated_steps} entries, and observations one more")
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
    given = holder[MASK_KEY]
    given = np.concatenate(given, -1) if isinstance(given, tuple) else given
    if len(given) != len(actions) + 1:
        raise _Flaw(f"{MASK_KEY} has {len(given)} entries, and needs one for each observation")
    masks = action_codec.read_masks(list(given), codec.holds_mask)
    if not (allowed := action_codec.allows(masks[:-1], actions)).all():
        raise _Flaw(f"actions has one at step {allowed.argmin()} that its {MASK_KEY} forbids")
    return masks


def _require_finite(field: str, rows: NDArray) -> None:
    if not (finite := np.isfinite(rows).all(1)).all():
        raise _Flaw(f"{field} holds a NaN or an infinity at step {finite.argmin()}")


def _field(path: Sequence[str | int]) -> str:
    return "observations" + "".join(f"[{key!r}]" for key in path)


def _part_of(space: Any, path: Sequence[str | int]) -> Any:
    """A dataset may have further parts, which the env's wrappers drop."""
    with suppress(LookupError, TypeError):
        return reduce(getitem, path, space)
    return None


def _require_alike(
    name: str, field: str, space: Any, describe: Callable[[Any], Description], due: Description
) -> None:
    def form(leaf: Description) -> Description:
        """Datasets often hold floats in another precision than their env gives."""
        bounds = {key: np.float32(leaf[key]).tolist() for key in ("low", "high") if key in leaf}
        is_bytes = leaf["kind"] == "array" and leaf["dtype"] == "uint8"
        return leaf | bounds | {"dtype": is_bytes, "axes": None}

    with suppress(InputError):
        if form(describe(space)) == form(due):
            return
    raise InputError(
        f"data.path: the space of {field} in {name} differs from the env's. It is {space!s:.200}, "
        f"where the env has {due!s:.200}. Give the env, with its wrappers, that the dataset was "
        "recorded in."
    )
