"""Choosing a device, with the hardware mocked."""

import pytest
import torch
from helpers import tiny

import troupe
from cluster.ray_backend.pool import gpu_variables
from cluster.run import devices, resources
from cluster.run.resolution import resolve
from troupe import doctor
from troupe.experiments import override

IMAGES = {"env.kwargs": {"space": "image"}}


def resolved(algorithm, more):
    return resolve(override({}, tiny(algorithm, "Cue") | more)).experiment


@pytest.fixture
def one_gpu(monkeypatch):
    for module in (devices, resources):
        monkeypatch.setattr(module, "gpu_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla V100")


@pytest.fixture
def working_gpu(one_gpu, monkeypatch):
    monkeypatch.setattr(devices, "gpu_problem", lambda *_: None)


@pytest.mark.parametrize(
    ("algorithm", "more", "device"),
    [
        *((name, IMAGES, "cpu") for name in ("a3c", "a2c", "reinforce", "es")),
        *((name, IMAGES, "cuda") for name in ("impala", "ppo", "apex")),
        ("ppo", {"network.hidden": [8]}, "cpu"),
        ("ppo", {"network.hidden": [512, 512]}, "cuda"),
    ],
)
def test_auto_takes_a_gpu_only_where_it_is_faster(working_gpu, algorithm, more, device):
    assert resolved(algorithm, more).learner.device == device


def test_a_gpu_that_the_driver_keeps_from_torch_is_an_error(tmp_path, monkeypatch):
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(devices, "NVIDIA_DEVICES", tmp_path)
    monkeypatch.setattr(devices, "gpu_count", int)
    monkeypatch.setattr(torch.version, "cuda", "13.2")
    assert resolved("ppo", IMAGES).learner.device == "cpu"  # The tests hide it on purpose.
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    with pytest.raises(troupe.InputError, match=r"580 or later.*LD_LIBRARY_PATH.*device=cpu"):
        resolved("ppo", IMAGES)
    assert any(level == "fix" and "580" in text for level, text in doctor.check(None, {}))
    assert resolved("ppo", IMAGES | {"learner.device": "cpu"}).learner.device == "cpu"


def test_a_card_that_runs_no_kernel_is_not_chosen(one_gpu, monkeypatch):
    ones = torch.ones

    def fail_on_a_gpu(*size, device=None, **more):
        if device == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available\nSome hints")
        return ones(*size, device=device, **more)

    monkeypatch.setattr(torch, "ones", fail_on_a_gpu)
    with pytest.raises(troupe.InputError, match=r"Tesla V100 \(CUDA error: no kernel image"):
        resolved("ppo", IMAGES)


def test_more_learners_than_gpus_are_refused(working_gpu):
    with pytest.raises(troupe.InputError, match="need a GPU each, and this machine has 1"):
        resolved("ppo", IMAGES | {"learner.count": 2})


@pytest.mark.parametrize(("algorithm", "cause"), [("ppo", "needs a GPU"), ("es", "be ignored")])
def test_actors_on_a_gpu_need_one_and_a_use_for_it(algorithm, cause):
    with pytest.raises(troupe.InputError, match=f"actors.device.*{cause}"):
        resolved(algorithm, {"actors.device": "cuda"})


def test_only_actors_that_are_meant_to_see_a_gpu_do(working_gpu):
    assert gpu_variables(resolved("ppo", {})) == {"CUDA_VISIBLE_DEVICES": ""}
    sharing = resolved("ppo", {"actors.device": "cuda"})
    assert (gpu_variables(sharing), sharing.actors.bundle["GPU"]) == ({}, 0.125)
