"""Behavioural cloning, DAgger, GAIL, AIRL and maximum entropy IRL."""

import math
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from demonstrations import balance, cartpole, episode, played, write
from helpers import actor_and_learner, lines, tiny, train
from tiny_envs import Aim, Steady

import troupe
from actors.networks.normalization import Moments
from cluster.run import resources
from cluster.run_folder import RunFolder
from learner.batches import outcomes_of
from learner.returns import lambda_advantages
from troupe.status import read_status

CARTPOLE = {"env.id": "CartPole-v1", "env.kwargs": {}, "data.path": "shown"}


def weights(run):
    return RunFolder(run.path).load_checkpoint().weights


def test_cloning_needs_no_actors_and_is_scored_in_the_env(caplog):
    cartpole("shown", balance, 6)
    more = {
        "eval.episodes": "auto",
        "stop": {"return": 475, "steps": 10**7},
        "algorithm.batch_size": 256,
    }
    run = train("run", tiny("bc", "Steady") | CARTPOLE, more)
    metrics = run.metrics
    assert (run.stopped_by, metrics["env_steps"], metrics["actors"]) == ("stop.return", 0, 0)
    assert run.evaluation["env_steps"] == metrics["trained_steps"] == 256 * metrics["updates"]
    assert metrics["policy_loss"] != metrics["held_out_loss"] < 0.6
    assert troupe.evaluate(run.path, 10).mean > 450
    assert read_status(RunFolder(run.path)).bottleneck == "learner"
    assert (
        troupe.plot(run.path, "curve.png", y="policy_loss").axes[0].lines[0].get_xdata()[-1] > 256
    )


def test_cloning_gives_the_same_weights_after_a_resume_and_with_two_learners(monkeypatch):
    monkeypatch.setattr(resources, "cpu_count", lambda: 8)
    settings = (
        tiny("bc", "Steady", 32 * 20) | CARTPOLE | {"data.path": cartpole("shown", balance, 2)}
    )
    whole, shared = (train(str(n), settings, {"learner.count": n}) for n in (1, 2))
    half = train("half", settings, {"stop.steps": 32 * 10}).path
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    for other in (troupe.resume(half, {"stop.steps": 32 * 20}), shared):
        torch.testing.assert_close(weights(other), weights(whole), atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("algorithm", ["ppo", "a2c"])
def test_a_cloned_policy_starts_another_run_with_room_to_explore(algorithm):
    env, kwargs = Aim(10, 14), {"low": 10, "high": 14}
    write("shown", env, played(env, lambda _: np.float32([13]), 3))
    train("bc", tiny("bc", "Aim", 32 * 300, **kwargs), {"data.path": "shown", "algorithm.lr": 0.02})
    transfer = {"algorithm.transfer": {"run": "bc", "freeze_torso": True}, "algorithm.lr": 1e-4}
    run = train("run", tiny(algorithm, "Aim", 64, **kwargs), transfer)
    assert troupe.load_policy(run.path).act(np.ones(2)) == pytest.approx([13], abs=0.1)
    cloned = RunFolder("bc").load_checkpoint().weights
    assert cloned["torso.0.weight"].equal(weights(run)["torso.0.weight"])
    assert cloned["log_std"] == -2
    if algorithm == "ppo":
        assert weights(run)["log_std"].item() == pytest.approx(-1.2, abs=0.01)


@pytest.mark.parametrize(
    ("env", "kwargs", "expert", "score"),
    [("Cue", {"space": "dict"}, "echo", 1), ("Masked", {"length": 1}, "first_allowed", 2.5)],
)
def test_dagger_copies_a_function(env, kwargs, expert, score):
    algorithm = {"expert": f"demonstrations:{expert}", "expert_steps": 300}
    run = train("run", tiny("dagger", env, 1000, **kwargs), {"algorithm": algorithm})
    assert troupe.evaluate(run.path, 200).mean == pytest.approx(score, rel=0.05)
    assert min(line["env_steps"] for line in lines("run", "episodes")) > 300, (
        "the expert's do not count"
    )


def test_dagger_copies_a_run_with_a_memory_and_takes_a_dataset_too():
    more = {"network.lstm": True, "network.lstm_size": 8}
    expert = train("expert", tiny("ppo", "Cue", 1500, space="discrete", length=3), more)
    troupe.record(expert.path, "shown", 3)
    settings = tiny("dagger", "Cue", 800, space="discrete", length=3) | {"data.path": "shown"}
    run = train("run", settings, {"algorithm": {"expert": "expert", "expert_steps": 0}})
    assert troupe.evaluate(run.path, 20).mean == 3
    with pytest.raises(troupe.InputError, match="trained on other spaces"):
        train("other", tiny("dagger", "Steady"), {"algorithm.expert": "expert"})


@pytest.mark.parametrize(
    ("expert", "message"),
    [("nowhere", "holds no run"), ("demonstrations:too_high", "7 lies outside the action space")],
)
def test_an_expert_that_cannot_serve_is_named(expert, message):
    with pytest.raises(troupe.InputError, match=message):
        train("run", tiny("dagger", "Steady"), {"algorithm.expert": expert})


def adversary(name, shown=None, **algorithm):
    write("shown", Steady(), shown or [episode(np.float32([[12, 12], [14, 14]]), [0], end=None)])
    settings = tiny(name, "Steady") | {"data.path": "shown", "algorithm": algorithm}
    learner = actor_and_learner(settings)[1]
    return learner, learner.addons["discriminator"]


def steps(length, terminated=True, seen=(12.0, 14.0)):
    ends = torch.zeros(length, 1, dtype=bool)
    ends[-1] = terminated
    observations = torch.linspace(*seen, length + 1)[:, None, None].repeat(1, 1, 2)
    flags = {"terminated": ends, "truncated": ends & False, "valid": ends | True}
    return flags | {"observations": observations, "actions": ends.long() * 0}


@pytest.mark.parametrize("length", [10, 500])
def test_mere_survival_earns_nothing(length):
    learner, addon = adversary("gail", discriminator_lr=1e-12)
    addon.network.flat.zero_()
    addon.see(batch := steps(length))
    returns = lambda_advantages(
        outcomes_of(batch, learner.policy), torch.zeros(length + 1, 1), 0.99, 1
    )
    assert (returns[0] * learner.policy.reward_scale.unit).item() == pytest.approx(69.3, abs=0.05)


@pytest.mark.parametrize("name", ["gail", "airl"])
def test_expert_and_learner_reach_the_discriminator_alike(name):
    learner, addon = adversary(name, discriminator_lr=0.01)
    learner.policy.normalizer.update(Moments(9, np.full(2, 10.0), np.full(2, 4.0)))
    given = []
    for network in filter(None, (addon.network.reward, addon.network.potential)):
        network.register_forward_pre_hook(
            lambda _, inputs: given.append(inputs[0].unique().tolist())
        )
    losses = [addon.see(steps(1, False))["discriminator_loss"] for _ in range(150)]
    assert given[:6] == ([[1]] * 6 if name == "gail" else [[2], [1], [1]] * 2)
    assert losses[-1] == pytest.approx(0.693, abs=0.002) and min(losses) > 0.692


def test_airls_reward_is_the_logit():
    learner, addon = adversary("airl", gamma=0.9, discriminator_hidden=[])
    for network in (learner.policy, addon.network):
        network.flat.zero_()
    addon.network.reward.layers[0].bias.data.fill_(1.0)
    addon.network.potential.layers[0].weight.data.fill_(0.5)
    addon.trainer.train = lambda *_: {}
    addon.see(batch := steps(1, False, (0.5, 2.0)))
    assert batch["rewards"].item() == pytest.approx(2.993, abs=1e-3)


@pytest.mark.parametrize("log_std", [-1.0, 0.5, 8.0])
def test_airl_pays_nothing_for_noise_that_the_bounds_clip_away(log_std):
    write("shown", env := Aim(), played(env, lambda _: np.float32([0.5]), 2))
    learner = actor_and_learner(tiny("airl", "Aim") | {"data.path": "shown"})[1]
    addon, std = learner.addons["discriminator"], math.exp(log_std)
    for network in (learner.policy, addon.network):
        network.flat.zero_()
    learner.policy.log_std.data.fill_(log_std)
    inside = torch.linspace(-0.999, 0.999, 1000)
    actions, seen = torch.cat([torch.tensor([-1.0, 3 + std]), inside])[:, None], torch.ones(1002, 2)
    step = {
        "observations": seen,
        "next_observations": seen,
        "terminated": torch.zeros(1002, dtype=bool),
    }
    chances = (-addon.rewards(step | {"actions": actions})).exp()
    assert chances[0] == chances[1]
    assert (chances[:2].sum() + 0.002 * chances[2:].sum()).item() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("name", ["gail", "airl"])
def test_an_expert_that_falls_is_copied_without_any_cloning(name):
    cartpole("shown", lambda _: 0)
    algorithm = {"bc_weight": 0, "batch_steps": 256, "unroll": 32, "discriminator_lr": 3e-3}
    run = train(
        "run", tiny(name, "Steady", 5000) | CARTPOLE, {"algorithm": algorithm, "actors.envs": 8}
    )
    assert troupe.evaluate(run.path, 30).mean < 12  # The expert lasts 9.4 steps, and chance 22.
    assert troupe.resume(run.path, {"stop.steps": 5500}).metrics["return_mean"] < 18


def test_airls_reward_can_be_loaded_and_trained_on():
    env, kwargs = Aim(length=4, ending="truncated"), {"length": 4, "ending": "truncated"}
    rng = np.random.default_rng(0)
    write("shown", env, played(env, lambda _: np.float32(rng.normal(-0.5, 0.2, 1)), 40))
    algorithm = {
        "reward_uses_actions": True,
        "discriminator_lr": 3e-3,
        "gamma": 0.5,
        "bc_weight": 0,
    }
    train(
        "airl", tiny("airl", "Aim", 3000, **kwargs), {"data.path": "shown", "algorithm": algorithm}
    )
    reward = troupe.load_reward("airl")
    assert reward(np.ones(2), [-0.5]) > reward(np.ones(2), [0.5]) + 0.3
    wrapper = {"name": "troupe:LearnedRewards", "kwargs": {"run": "airl"}}
    run = train(
        "run",
        tiny("ppo", "Aim", 3000, **kwargs),
        {"env.wrappers": [wrapper], "algorithm.gamma": 0.5},
    )
    assert troupe.load_policy(run.path).act(np.ones(2))[0] < -0.2  # The env itself pays for 0.5.
    with pytest.raises(troupe.InputError, match="holds no reward"):
        troupe.load_reward("run")


def test_maxent_irl_matches_the_experts_visits_and_finds_its_goal():
    env = gym.make("FrozenLake-v1", is_slippery=False)
    best, rng = troupe.value_iteration(env, 0.9).policy, np.random.default_rng(0)
    shown = played(env, lambda state: best[state] if rng.random() < 0.9 else rng.integers(4), 60)
    found = troupe.maxent_irl(env, write("shown", env, shown))
    counted = (
        np.bincount(np.concatenate([each["observations"] for each in shown]), minlength=16) / 60
    )
    assert found.expert_visits == pytest.approx(counted)
    assert np.abs(found.visits - counted).sum() < 0.01 * counted.sum()
    assert found.rewards[15] > found.rewards[[5, 7, 11, 12]].max()
    assert found.policy[14].argmax() == best[14]
    with pytest.raises(troupe.InputError, match="a row for each of 16 states"):
        troupe.maxent_irl(env, "shown", features=[[math.pi]])


def test_the_visits_of_maxent_irl_are_those_of_playing_its_policy():
    env = gym.make("troupe/FourRooms-v0", max_episode_steps=1, goal=1)
    found = troupe.maxent_irl(env, write("shown", env, played(env, lambda _: 2, 150)))
    starts, arrivals = (
        np.bincount([env.reset(seed=n)[0] for n in range(150)], minlength=104) / 150,
        np.zeros(104),
    )
    for state, outcomes in enumerate(env.unwrapped.P):
        for action, each in enumerate(outcomes):
            for chance, following, _, _ in each:
                arrivals[following] += starts[state] * found.policy[state, action] * chance
    assert found.visits == pytest.approx(starts + arrivals)
