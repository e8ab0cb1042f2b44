"""Choosing between the CPU and a GPU, and saying why a GPU cannot be used."""

import os
import re
import warnings
from pathlib import Path

import torch

from actors.errors import InputError
from actors.policies.base import Policy
from cluster.config.schema import Experiment
from learner.protocol import AlgorithmSettings, Plan

NVIDIA_DEVICES = Path("/dev")
_LEAST_DRIVERS = {"12": 525, "13": 580}  # By the major version of CUDA
_GKE_LIBRARIES = "/usr/local/nvidia/lib64"
# Weights times the steps of one gradient step. Below this, one core is about as fast as a GPU.
_WORK_WORTH_A_GPU = 5_000_000


def gpu_count() -> int:
    with warnings.catch_warnings(action="ignore"):  # `gpu_problem` says it better.
        return torch.cuda.device_count() if torch.cuda.is_available() else 0


def gpu_problem(device: str = "cuda") -> str | None:
    """Why this machine's GPU cannot be used, and the remedy. None if it works or is absent."""
    build = f"torch {torch.__version__}"
    if gpu_count():
        try:
            with warnings.catch_warnings(action="ignore"):
                torch.ones(1, device=device).add_(1).item()
        except RuntimeError as error:
            return (
                f"{build} cannot run a kernel on the {torch.cuda.get_device_name(device)} "
                f"({str(error).strip().splitlines()[0]}). It is built for "
                f"{', '.join(torch.cuda.get_arch_list())}. Install a build for this card."
            )
        return None
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if is_hidden or not any(NVIDIA_DEVICES.glob("nvidia[0-9]*")):
        return None
    if not (cuda := torch.version.cuda):
        return f"This machine has an NVIDIA GPU, but {build} is built without CUDA. Install PyPI's."
    least = _LEAST_DRIVERS.get(cuda.partition(".")[0])
    return (
        f"This machine has an NVIDIA GPU that {build} cannot use. It needs a driver for CUDA "
        f"{cuda}{f', which is {least} or later' if least else ''}; nvidia-smi shows the present "
        f"one. In a container, the driver's libraries must be found too: on GKE, set "
        f"LD_LIBRARY_PATH={_GKE_LIBRARIES}."
    )


def gains_from_a_gpu(algorithm: AlgorithmSettings, plan: Plan, policy: Policy) -> bool:
    if plan.learner == "light" or not algorithm.uses_gradients:
        return False  # Its update is a few passes over the weights, no dearer than copying them.
    keys = "minibatch_steps", "batch_size", "batch_steps"
    steps = next((getattr(algorithm, key) for key in keys if hasattr(algorithm, key)), plan.copies)
    return bool(policy.observations.images) or len(policy.flat) * steps >= _WORK_WORTH_A_GPU


def choose_device(given: Experiment, gains: bool) -> str:
    """The learner's. `gains` says whether a GPU would be the faster."""
    name, algorithm = given.learner.device, given.algorithm
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise InputError(f"learner.device is {name!r}, but should be auto, cpu, cuda or cuda:N.")
    if name == "cpu" or (name == "auto" and not gains):
        return "cpu"
    device, gpus = "cuda" if name == "auto" else name, gpu_count()
    exists = (torch.device(device).index or 0) < gpus
    if (exists or not gpus) and (problem := gpu_problem(device)):
        raise InputError(f"learner.device: {problem} Or set learner.device=cpu.")
    if name == "auto":
        return device if gpus else "cpu"
    if not exists:
        raise InputError(
            f"learner.device: {name} needs that CUDA GPU, and torch {torch.__version__} finds "
            f"{gpus or 'none'} here. Set learner.device=cpu, or run on a machine that has it."
        )
    if not algorithm.uses_gradients:
        raise InputError(f"learner.device would be ignored: {algorithm.name} has no use for a GPU.")
    return name


def check_actor_device(given: Experiment) -> None:
    if given.actors.device == "cpu":
        return
    if not given.algorithm.acts_on_gpus:
        raise InputError(
            f"actors.device would be ignored, since the actors of {given.algorithm.name} act on "
            "the CPU alone. Remove it."
        )
    if not given.cluster.is_joined and ((problem := gpu_problem()) or not gpu_count()):
        cause = problem or f"cuda needs a GPU, and torch {torch.__version__} finds none here."
        raise InputError(f"actors.device: {cause} Set actors.device=cpu, or join a cluster.")
