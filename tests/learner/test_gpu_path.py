"""What a GPU learner does differently, as far as a CPU can show it; and on a GPU, the rest."""

from contextlib import ExitStack

import graph_stand_in
import numpy as np
import pytest
import torch
from helpers import actor_and_learner, make_policy, step, tiny

from actors.errors import RunError
from actors.spaces.frames import restack
from actors.transfers import Download
from cluster.pool.protocol import serve
from learner.batches import to_batch
from learner.training import cuda_graph
from learner.training.optimizer import Optimizer
from learner.training.publishing import MetricsReader, Publisher

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
IMAGES = {"env": "Cue", "space": "image", "length": 3}
FADING = {
    "algorithm.lr_decay_steps": 500,
    "algorithm.muon_lr": 2e-3,
    "algorithm.muon_decay_steps": 400,
}
PARTS = {"algorithm.minibatch_steps": 24, "algorithm.epochs": 1}
CASES = {
    "impala": tiny("impala", **IMAGES) | {"network.precision": "bfloat16"},
    "impala-lstm-multi": tiny("impala", "Choices") | {"network.lstm": True},
    "ppo-box": tiny("ppo", "Thirteen") | PARTS,
    "ppo-lstm-dict": tiny("ppo", "Cue", space="nested") | PARTS | {"network.lstm": True},
    "pqn-masked": tiny("pqn", "Masked") | PARTS,
    "q_actor_critic": tiny("q_actor_critic", "Cue"),
    "apex": tiny("apex", **IMAGES),
    "dqn": tiny("dqn", "Cue") | {"algorithm.optimizer": "rmsprop"},
}


def trained(settings, prepare, device="cpu"):
    """The learner after ten updates, and their metrics."""
    with ExitStack() as stack:
        actor, learner = actor_and_learner(
            settings | FADING, device, stack if "replay.store" in settings else None
        )
        prepare(learner)
        history = []
        while len(history) < 10:
            for slot, order in list(learner.orders([0])):
                learner.receive(slot, serve(actor, order.params, order.task))
            while len(history) < 10 and (metrics := learner.update()):
                history.append({k: v for k, v in metrics.items() if "replay" not in k})
        return learner, history


def as_on_a_gpu(learner):
    trainer = learner.trainers["policy"]
    trainer.optimizer.may_wait = False
    trainer.graphed = cuda_graph.GraphedUpdate(trainer.update, learner.policy.flat.device)


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(torch.cuda, "CUDAGraph", graph_stand_in.Graph)
    monkeypatch.setattr(torch.cuda, "graph", graph_stand_in.Recording)


@pytest.mark.parametrize("case", CASES)
def test_a_recorded_update_does_what_its_code_does(case, stand_in, monkeypatch):
    recorded, metrics = trained(CASES[case], as_on_a_gpu)
    assert (
        sum(each.graph.replays for each in recorded.trainers["policy"].graphed._recordings.values())
        >= 4
    )
    monkeypatch.setattr(cuda_graph, "_WARM_UP_CALLS", 10**9)
    plain, expected = trained(CASES[case], as_on_a_gpu)
    assert torch.equal(recorded.policy.flat, plain.policy.flat)
    assert metrics == expected


def test_an_update_that_cannot_be_recorded_names_the_remedy(stand_in):
    graphed = cuda_graph.GraphedUpdate(
        lambda batch: {"x": batch["x"] * batch["x"].item()}, torch.device("cpu")
    )
    with pytest.raises(RunError, match=r"learner\.cuda_graphs=false"):
        for _ in range(5):
            graphed({"x": torch.ones(())})


@pytest.mark.parametrize("case", [case for case in CASES if "replay.store" not in CASES[case]])
def test_an_update_never_waits_for_the_device(case, monkeypatch):
    """Meta tensors have no values to read, and do not mix with the host's."""
    settings = CASES[case] | FADING | {"network.precision": "float32"}
    (actor, on_host), (_, learner) = (
        actor_and_learner(settings),
        actor_and_learner(settings, "meta"),
    )
    monkeypatch.setattr(Optimizer, "_adam", lambda _: None)  # Torch has no meta kernel for it.
    trainer = learner.trainers["policy"]
    trainer.graphed = lambda batch, _: trainer.update(batch)
    payload = serve(actor, on_host.publisher.params(0), 0).payload
    metrics = learner.learn_from(to_batch([payload.arrays], torch.device("meta")))
    learner.policy.reward_scale.update(payload.return_moments)
    learner.policy.normalizer.update(payload.observation_moments)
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


@needs_gpu
@pytest.mark.parametrize("case", CASES)
def test_cuda_graphs_do_what_their_code_does(case, monkeypatch):
    settings = CASES[case] | {"network.precision": "float32"}

    def in_step(learner):
        learner.publisher = Publisher(learner.policy)

    recorded, _ = trained(settings, in_step, "cuda")
    assert recorded.trainers["policy"].graphed._recordings
    monkeypatch.setattr(cuda_graph, "_WARM_UP_CALLS", 10**9)
    plain, _ = trained(settings, in_step, "cuda")
    torch.testing.assert_close(recorded.policy.flat, plain.policy.flat, atol=5e-3, rtol=0)
