"""What a GPU learner does differently, as far as a CPU can show it."""

from contextlib import ExitStack

import graph_stand_in
import numpy as np
import pytest
import torch
from gpu_cases import CASES, FADING, trained
from helpers import action_outputs, actor_and_learner, make_policy, step

from actors.errors import RunError
from actors.networks.normalization import Moments
from actors.spaces.frames import restack
from actors.transfers import Download
from learner.training import cuda_graph
from learner.training.optimizer import Optimizer
from learner.training.publishing import MetricsReader, Publisher


def as_on_a_gpu(learner):
    for trainer in learner.trainers.values():
        trainer.optimizer.may_wait = False
        trainer.use_graphs(True)


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(torch.cuda, "CUDAGraph", graph_stand_in.Graph)
    monkeypatch.setattr(torch.cuda, "graph", graph_stand_in.recording)


@pytest.mark.parametrize("case", CASES)
def test_a_recorded_update_does_what_its_code_does(case, stand_in, monkeypatch):
    recorded, metrics = trained(CASES[case], as_on_a_gpu)
    for graphed in (
        g for each in recorded.trainers.values() for g in (each.backward, each.descend)
    ):
        assert sum(each.graph.replays for each in graphed.recordings.values()) >= 4
    monkeypatch.setattr(cuda_graph, "_WARM_UP_CALLS", 10**9)
    plain, expected = trained(CASES[case], as_on_a_gpu)
    assert torch.equal(recorded.policy.flat, plain.policy.flat)
    assert metrics == expected


@pytest.mark.parametrize(
    ("read", "cause"),
    [
        (lambda x, calls: x.item(), "while recording"),
        (lambda x, calls: float(x.numpy()[0]), "while recording"),
        (lambda x, calls: x[x > 0].sum(), "while recording"),
        (lambda x, calls: x * torch.tensor(1.0), "while recording"),
        (lambda x, calls: x * (1 + (len(calls) == 4)), "another result"),
    ],
)
def test_work_that_no_graph_can_repeat_goes_on_plainly(stand_in, caplog, read, cause):
    total, calls = torch.zeros(1), []

    def add(batch):
        calls.append(None)
        return {"total": total.add_(read(batch["x"], calls))}

    graphed = cuda_graph.Graphed(add, [total])
    graphed.switch(True)
    for number in range(1, 8):
        graphed({"x": torch.full((1,), float(number))})
    assert (total.item(), graphed.is_on) == (28, False)
    assert caplog.text.count(cause) == 1


@pytest.mark.parametrize("case", CASES)
def test_an_update_never_waits_for_the_device(case, monkeypatch):
    """Meta tensors have no values to read, and do not mix with the host's."""
    settings = FADING | CASES[case] | {"network.precision": "float32"}
    seen = []
    trained(settings, lambda host: setattr(host, "learn_from", lambda b: seen.append(b) or {}))
    with ExitStack() as stack:
        _, learner = actor_and_learner(
            settings, "meta", stack if "replay.store" in settings else None
        )
    monkeypatch.setattr(Optimizer, "_adam", lambda _: None)  # Torch has no meta kernel for it.
    trainer = learner.trainers["policy"]
    monkeypatch.setattr(cuda_graph.Graphed, "_on_own_stream", lambda _, work, batch: work(batch))
    monkeypatch.setattr(cuda_graph, "_WARM_UP_CALLS", 10**9)
    trainer.backward.is_on = True
    metrics = learner.learn_from({name: each.to("meta") for name, each in seen[0].items()})
    learner.policy.reward_scale.update(Moments.of(np.arange(3.0)))
    observations = seen[0].get("observations", seen[0].get("frames")).numpy()
    observations = observations if "returns" in seen[0] else observations[0]
    learner.policy.normalizer.update(learner.policy.measure(observations))
    assert metrics["grad_norm"].is_meta


def test_frames_are_stacked_alike_without_waiting(monkeypatch):
    rng = np.random.default_rng(0)
    frames = torch.from_numpy(rng.integers(1, 256, (14, 5, 3, 3), np.uint8))
    first = torch.from_numpy(rng.random((11, 5)) < 0.3)
    expected = restack(frames, first)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    assert torch.equal(restack(frames, first), expected)
    assert 0 < (expected == 0).float().mean() < 0.5


def test_clipping_without_waiting_is_the_same_and_skips_what_is_not_finite():
    policies = make_policy(), make_policy()
    waiting, ahead = optimizers = [Optimizer(policy, 0.9, 0.5) for policy in policies]
    ahead.may_wait = False
    for size in (1e-3, 10.0, 0.0):
        for optimizer in optimizers:
            optimizer.gradient.normal_(generator=torch.Generator().manual_seed(0)).mul_(size)
        assert step(waiting, 1e-2, 1e-2) == step(ahead, 1e-2, 1e-2)
    for flaw in (torch.nan, torch.inf, 0.0):  # A later, sound step still tells of it.
        ahead.gradient[3] = flaw
        norm, _ = step(ahead, 1e-2, 1e-2), step(waiting, 1e-2, 1e-2)
        with pytest.raises(RunError, match="no longer finite"):
            MetricsReader().read({"grad_norm": norm})
    torch.testing.assert_close(policies[0].flat, policies[1].flat)


def test_parameters_and_metrics_come_late_only_where_they_may(monkeypatch):
    policy, done = make_policy(), set()
    monkeypatch.setattr(Download, "is_done", lambda download: download in done)
    strict, lagging, reader = Publisher(policy), Publisher(policy, may_lag=True), MetricsReader()
    seen = []
    for version in range(4):
        policy.flat.fill_(version)
        sent = strict.params(version), lagging.params(version)
        assert all((params.arrays["flat"] == params.version).all() for params in sent)
        metrics = reader.read({"loss": policy.flat[0], "lr": version})
        seen.append((*(params.version for params in sent), metrics["loss"], metrics["lr"]))
        done.update(lagging._coming[1:] if lagging._coming else ())
    assert seen == [(0, 0, 0, 0), (1, 0, 0, 1), (2, 1, 1, 2), (3, 2, 2, 3)]


def test_parameters_for_a_replay_are_never_older_than_publish_every_and_one(monkeypatch):
    monkeypatch.setattr(Download, "is_done", lambda download: False)
    publisher = Publisher(make_policy(), every=4, may_lag=True)
    for version in [*range(12), 40, 41, 170, 300]:  # The limiter holds orders back for long.
        assert version - publisher.params(version).version <= 5


def test_a_users_recurrent_layer_trains_without_dropout():
    policy = make_policy("custom_parts:WithGRU")
    (layer,) = (each for each in policy.modules() if isinstance(each, torch.nn.GRU))
    assert layer.training  # As cuDNN's backward pass demands
    inputs = torch.ones(2, 3)
    assert torch.equal(action_outputs(policy, inputs), action_outputs(policy, inputs))
