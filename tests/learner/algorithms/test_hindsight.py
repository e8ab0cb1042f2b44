"""What hindsight puts into the replay buffer, and that it solves what has no other way."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import tiny, train

import troupe
from actors.rollouts.goal_rewards import Batched
from actors.spaces.descriptions import describe_observations
from actors.spaces.goals import GoalCodec
from actors.spaces.observations import ObservationCodec
from cluster.config.validation import validate
from cluster.run_folder import RunFolder
from learner.sources.replay import Place
from troupe.experiments import override


@pytest.fixture
def relabelled(wired):
    """The targets of each (place, goal) in the replay, where every next Q is 5."""

    def collect(algorithm=None, packets=2, more=None, **kwargs):
        algorithm = {"her": True, "her_goals": 32, "gamma": 0.9} | (algorithm or {})
        settings = tiny("dqn", "Walk", **kwargs) | {"actors.envs": 1, "algorithm.unroll": 4}
        _, learner, client, _ = wired(settings | {"algorithm": algorithm} | (more or {}), packets)
        learner.target.flat.zero_()
        learner.target.action_head.bias.data.fill_(5.0)
        arrays, goals = (
            learner.source.decode(client.sample(3000).data),
            GoalCodec(learner.policy.observations),
        )
        targets = learner.targets({name: torch.from_numpy(each) for name, each in arrays.items()})
        before, after = (
            np.ascontiguousarray(arrays[k]) for k in ("observations", "next_observations")
        )
        assert (goals.desired(before) == goals.desired(after)).all()
        keys = zip(
            goals.achieved(before)[:, 0].tolist(), goals.desired(before)[:, 0].tolist(), strict=True
        )
        found = defaultdict(set)
        for key, target in zip(keys, targets.tolist(), strict=True):
            found[key].add(round(target, 3))
        return {
            key: values.pop() for key, values in found.items() if key[1] != 99 and len(values) == 1
        }

    return collect


@pytest.mark.parametrize("space", ["box", "choice"])
def test_a_step_gets_the_goals_that_its_own_episode_went_on_to_reach(relabelled, space):
    found = relabelled(space=space, success_ends=True)
    pairs = [(at, goal) for at in range(3) for goal in range(at + 1, 4)]
    assert found == {
        (start + at, start + goal): 1 if goal == at + 1 else 4.5
        for at, goal in pairs
        for start in (0, 10)
    }


def test_a_full_replay_never_lends_a_step_another_episodes_goal(relabelled):
    found = relabelled({"her_goals": 1}, more={"replay": {"capacity": 4, "min_size": 1}})
    assert found and all(10 <= at < goal <= 13 for at, goal in found)


def test_the_final_goal_and_episodes_of_one_step(relabelled):
    assert set(relabelled({"her_strategy": "final", "her_goals": 4}, 1)) == {(0, 3), (1, 3), (2, 3)}
    assert set(relabelled(packets=1, length=1)) == {(0, 1), (10, 11)}


@pytest.mark.parametrize(
    ("algorithm", "kwargs", "target"),
    [
        ({}, {"success_ends": True}, 1),
        ({}, {"success_ends": False}, 5.5),
        ({}, {"goal": 2, "success_ends": True}, 1),  # These two have no compute_terminated.
        ({}, {"goal": 2, "success_ends": False}, 5.5),
        ({"her_success_ends": False}, {}, 5.5),
        ({}, {"success_ends": True, "cost": 0.25}, 0.75),
    ],
)
def test_a_relabelled_success_ends_the_episode_only_if_a_real_one_would(
    relabelled, algorithm, kwargs, target
):
    assert relabelled(algorithm, **kwargs)[0, 1] == target


def test_an_episode_that_ended_at_its_real_goal_goes_on_under_another(relabelled):
    found = relabelled({"n_step": 3}, goal=2, success_ends=True, length=9, packets=1)
    assert found[0, 1] == 1 and found[0, 2] == 0.9


@pytest.mark.parametrize(
    ("ends", "targets"), [(True, [1, 0.9, 0.81]), (False, [4.645, 4.545, 4.455])]
)
def test_n_step_returns_are_those_under_the_new_goal(relabelled, ends, targets):
    found = relabelled({"n_step": 3}, success_ends=ends)
    assert [found[0, goal] for goal in (1, 2, 3)] == targets


def test_goals_that_are_images_come_back_as_the_env_gave_them():
    image = spaces.Box(0, 255, (9, 8, 3), np.uint8, seed=0)
    space = spaces.Dict(achieved_goal=image, desired_goal=image, rest=spaces.Box(0, 1, (3,)))
    codec, rows = (
        ObservationCodec(describe_observations(space), 5),
        [space.sample() for _ in range(2)],
    )
    goals, encoded = GoalCodec(codec), codec.encode_each(rows)
    goals.relabel(encoded, encoded[::-1].copy())
    assert np.array_equal(goals.desired(encoded)[0], rows[1]["achieved_goal"])
    assert np.array_equal(goals.achieved(encoded)[0], rows[0]["achieved_goal"])


def test_a_function_that_misreads_a_batch_is_called_for_each_row():
    reward, goals = Batched(lambda a, b, info: abs(a - b).sum(0), "f"), np.arange(4.0).reshape(2, 2)
    assert [reward(goals, 0 * goals).tolist() for _ in range(2)] == [[1, 5]] * 2


def test_a_named_reward_replaces_the_envs_and_its_module_is_sent_along(relabelled):
    Path("doubled.py").write_text("def reward(a, b, info):\n    return 2.0 * (a == b).all(-1)\n")
    named = {"her": "auto", "her_reward": "doubled:reward"}
    assert relabelled(named, success_ends=True)[0, 1] == 2
    assert (
        "doubled"
        in validate(override({}, tiny("dqn", "Walk") | {"algorithm": named})).users_modules
    )


def test_hindsight_flips_bits_and_counts_only_real_steps():
    settings = tiny("dqn", "Walk", 6000, bits=8) | {"env.id": "plain_envs:BitFlip"}
    algorithm = {
        "her": True,
        "epsilon_decay_steps": 2000,
        "samples_per_insert": 16,
        "batch_size": 128,
    }
    run = train("run", settings, {"algorithm": algorithm, "env.info_keys": ["is_success"]})
    assert troupe.evaluate(run.path, 50).info["is_success"] > 0.85
    assert run.metrics["trained_steps"] <= run.metrics["env_steps"] < run.metrics["replay_size"] / 4


def test_relabelled_goals_and_rewards_are_scaled_like_real_ones():
    run = train("run", tiny("dqn", "Walk", 300, success_ends=True), {"algorithm.her": True})
    policy = RunFolder(run.path).load_checkpoint().policy()
    goals = policy.inputs(torch.tensor([[0.0, 1.0], [0.0, 50.0], [0.0, 99.0]]))[:, 1]
    assert goals.abs().max() < 4 and goals.diff().min() > 0.5
    assert 0.3 < policy.reward_scale.unit < 0.9


def test_what_one_actor_sees_of_success_reaches_the_others_and_a_resume(wired):
    settings = tiny("dqn", "Walk", 200, goal=2, success_ends=False) | {"algorithm.her": True}
    saved = RunFolder(train("run", settings).path).load_checkpoint()
    actor, learner, _, _ = wired(settings | {"env.kwargs": {}})  # It never reaches its own goal.
    assert not actor.collect(Place(0, 1, 0)).payload.arrays["success_goes_on"]
    learner.load_state_dict(saved.learner)
    assert actor.collect(next(learner.orders([0]))[1].task).payload.arrays["success_goes_on"]


def test_a_reward_function_that_fails_ends_the_run_before_any_step():
    Path("needy.py").write_text("def reward(a, b, info):\n    return info['crash']\n")
    with pytest.raises(troupe.InputError, match=r"KeyError.*empty info"):
        train("run", tiny("dqn", "Walk", 200), {"algorithm.her_reward": "needy:reward"})
