"""Checkpoint files: safetensors, with plain JSON beside the tensors."""

import json
import logging
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from actors.errors import InputError, RunError
from actors.policies.base import Policy, PolicySpec
from actors.policies.registry import make_policy
from learner.migration import migrate

FORMAT_VERSION = 3
_DAMAGE = (safetensors.SafetensorError, OSError, KeyError, ValueError)
log = logging.getLogger("troupe")

# Tensors and plain data, nested in dicts whose keys hold no slash.
State = dict[str, Any]


@dataclass(frozen=True)
class Checkpoint:
    spec: PolicySpec
    weights: dict[str, Tensor]
    learner: State
    run: State

    def policy(self) -> Policy:
        # Building layers would draw from the caller's generator.
        with torch.random.fork_rng(devices=[]):
            policy = make_policy(self.spec)
        policy.load_state_dict(self.weights)
        return policy


def _take_tensors(state: State, path: str, tensors: dict[str, Tensor]) -> State:
    plain = {}
    for key, value in state.items():
        if isinstance(value, Tensor):
            tensors[path + key] = value.detach().to("cpu", copy=True).contiguous()
        else:
            is_branch = isinstance(value, dict)
            plain[key] = _take_tensors(value, f"{path}{key}/", tensors) if is_branch else value
    return plain


def _checksum(plain: str, tensors: dict[str, Tensor]) -> str:
    checksum = zlib.crc32(plain.encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name}{tensor.dtype}{tuple(tensor.shape)}".encode(), checksum)
        checksum = zlib.crc32(tensor.numpy().data, checksum)
    return f"{checksum:08x}"


def _files(folder: Path) -> list[Path]:
    """The checkpoints, newest first."""
    return sorted(folder.glob("[0-9]" * 8 + ".safetensors"), reverse=True)


def detached(state: Any) -> Any:
    """A copy on the CPU, which further training leaves alone."""
    if isinstance(state, dict):
        return {key: detached(value) for key, value in state.items()}
    return state.detach().to("cpu", copy=True) if isinstance(state, Tensor) else deepcopy(state)


def write(path: Path, checkpoint: Checkpoint) -> None:
    """Write the file whole or not at all."""
    tensors: dict[str, Tensor] = {}
    state = vars(checkpoint) | {"spec": asdict(checkpoint.spec)}
    plain = json.dumps(_take_tensors(state, "", tensors))
    metadata = {"format": str(FORMAT_VERSION), "state": plain, "crc32": _checksum(plain, tensors)}
    partial = path.with_name("partial.tmp")
    try:
        path.parent.mkdir(exist_ok=True)
        with partial.open("wb") as file:
            file.write(safetensors.torch.save(tensors, metadata))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):  # As on a disk that has turned read-only
            partial.unlink()
        raise RunError(
            f"Could not write {path}: {error.strerror}. Earlier checkpoints are whole."
        ) from error


def save(folder: Path, checkpoint: Checkpoint, keep: int) -> Path:
    """Write the next file, then delete all but the newest `keep`."""
    earlier = _files(folder)
    path = folder / f"{int(earlier[0].stem) + 1 if earlier else 1:08d}.safetensors"
    write(path, checkpoint)
    for old in earlier[keep - 1 :]:
        old.unlink()
    return path


def _load(path: Path) -> Checkpoint:
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
        if int(metadata["format"]) > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {metadata['format']}, and this troupe reads up to "
                f"{FORMAT_VERSION}. Upgrade troupe."
            )
        tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
    if _checksum(metadata["state"], tensors) != metadata["crc32"]:
        raise ValueError("its checksum does not match")
    state = json.loads(metadata["state"])
    for name, tensor in tensors.items():
        *branches, leaf = name.split("/")
        branch = state
        for key in branches:
            branch = branch[key]
        branch[leaf] = tensor
    state = migrate(state, int(metadata["format"]))
    return Checkpoint(PolicySpec(**state.pop("spec")), **state)


def load(path: Path) -> Checkpoint:
    try:
        return _load(path)
    except InputError:
        raise
    except _DAMAGE as error:
        state = f"damaged ({error})" if path.exists() else "missing"
        raise InputError(f"{path} is {state}. Use the newest checkpoint instead.") from error


def run_states(folder: Path) -> Iterator[State]:
    """The plain part of `run` in each checkpoint that opens, read without its tensors."""
    for path in _files(folder):
        with suppress(*_DAMAGE), safetensors.safe_open(path, "pt") as file:
            yield json.loads((file.metadata() or {})["state"])["run"]


def load_newest(folder: Path) -> Checkpoint:
    """The newest whole checkpoint. Damaged ones are named and passed over."""
    for path in _files(folder):
        try:
            checkpoint = _load(path)
            checkpoint.run["file"] = path.name
            return checkpoint
        except InputError:
            raise
        except _DAMAGE as error:
            log.warning("%s is damaged (%s); looking for an earlier checkpoint.", path, error)
    raise InputError(f"{folder} holds no whole checkpoint. Train again into another folder.")
