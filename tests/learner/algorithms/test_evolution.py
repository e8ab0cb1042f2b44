"""ES and hill climbing: their mathematics, and keeping every copy of the strategy in step."""

import os
import pickle
import subprocess
import sys
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import actor_and_learner, lines, tiny, train
from hypothesis import given
from hypothesis import strategies as st
from tiny_envs import Cue

import troupe
from cluster.pool.protocol import serve
from learner import checkpoints
from learner.algorithms.es import ESSettings, ESStrategy, centred_ranks
from learner.algorithms.hill_climb import HillClimbSettings, HillClimbStrategy
from learner.evolution.strategy import Results

each_strategy = pytest.mark.parametrize("algorithm", ["es", "hill_climb"])
NOISE = np.random.default_rng(0).standard_normal(500, np.float32)


def members(strategy, trials):
    weights = np.empty((len(trials.signs), len(strategy.state["weights"])), np.float32)
    for row, offset, sign in zip(weights, trials.offsets, trials.signs, strict=True):
        strategy.write_member(offset, sign, row)
    return weights.astype(float)


def run_generations(learner, actors, generations):
    """Serve orders until so many more updates are made; return all orders and packets."""
    traffic, goal = [], learner.version + generations
    while learner.version < goal:
        for slot, order in list(learner.orders(list(actors))):
            traffic.append((order, serve(actors[slot], order.params, order.task)))
            learner.receive(slot, traffic[-1][1])
        learner.metrics = learner.update()
    return traffic


def test_centred_ranks_average_ties():
    assert centred_ranks(np.array([0, 0, 0, 5])) == pytest.approx([-1 / 6] * 3 + [1 / 2])


@given(st.lists(st.integers(-3, 3), min_size=2, max_size=20))
def test_centred_ranks_match_counting(values):
    ranks = [sum(w < v for w in values) + (values.count(v) - 1) / 2 for v in values]
    assert centred_ranks(np.array(values)) == pytest.approx(
        np.array(ranks) / (len(values) - 1) - 0.5
    )


@pytest.mark.parametrize(("mirrored", "episodes"), [(True, 1), (True, 3), (False, 2)])
def test_the_es_step_is_adamw_on_the_naive_sum(mirrored, episodes):
    settings = ESSettings(
        name="es", population=8, mirrored=mirrored, episodes_per_member=episodes, weight_decay=0.5
    )
    rng, strategy = np.random.default_rng(1), ESStrategy(settings, NOISE, NOISE[:20])
    weights = torch.tensor(NOISE[:20], dtype=torch.float64)
    oracle = torch.optim.AdamW([weights], settings.lr, weight_decay=0.5)
    for _ in range(5):
        trials = strategy.draw(rng)
        returns = rng.integers(4, size=len(trials.signs)).astype(float)
        noises = (members(strategy, trials) - strategy.state["weights"]) / settings.sigma
        ranks = centred_ranks(returns[: 8 * episodes].reshape(8, episodes).mean(1))
        naive = sum(rank * noises[i * episodes] for i, rank in enumerate(ranks))
        weights.grad = torch.tensor(-naive / (8 * settings.sigma))
        oracle.step()
        strategy.apply(Results(trials.offsets, returns))
        np.testing.assert_allclose(
            strategy.state["momentum"], -oracle.state[weights]["exp_avg"], atol=1e-5
        )
        np.testing.assert_allclose(strategy.state["weights"], weights, atol=1e-4)


def test_a_mirrored_pair_plays_opposite_noise_on_one_seed():
    strategy = ESStrategy(ESSettings(name="es", population=4, centre_episodes=1), NOISE, NOISE[:9])
    trials = strategy.draw(np.random.default_rng(0))
    plus, minus, _, _, centre = members(strategy, trials)
    assert trials.seeds[0] == trials.seeds[1] != trials.seeds[2] == trials.seeds[3]
    assert np.array_equal(centre, NOISE[:9])
    assert plus - centre == pytest.approx(centre - minus, abs=1e-6)


@pytest.mark.parametrize(
    ("scaled", "pulls"), [(False, {0: 1, 3: 1}), (True, {0: 2, 2: -1, 3: 0.5})]
)
def test_the_champion_takes_the_mean_of_its_steps(scaled, pulls):
    settings = HillClimbSettings(
        name="hill_climb", population=4, episodes_per_member=2, scale_by_fitness=scaled, alpha=0.25
    )
    strategy, rng = HillClimbStrategy(settings, NOISE, NOISE[:9]), np.random.default_rng(0)
    assert not strategy.state["weights"].any()
    for _ in range(2):
        trials = strategy.draw(rng)
        *mutants, champion = members(strategy, trials)[::2]
        assert (trials.seeds.reshape(5, 2) == trials.seeds[:2]).all()
        strategy.apply(Results(trials.offsets, np.array([3, 3, 2, 0, 0, 0, 1, 2, 1, 1.0])))
        moved = [(1 - 0.25 * k) * champion + 0.25 * k * mutants[i] for i, k in pulls.items()]
        assert strategy.state["weights"] == pytest.approx(np.mean(moved, axis=0), abs=1e-6)


@each_strategy
def test_constant_returns_move_nothing(algorithm):
    no_decay = {"algorithm.weight_decay": 0} if algorithm == "es" else {}
    actor, learner = actor_and_learner(tiny(algorithm, "Steady") | no_decay)
    before = learner.policy.flat.clone()
    run_generations(learner, {0: actor}, 3)
    assert torch.equal(learner.policy.flat, before)


@each_strategy
def test_copies_stay_in_step_and_only_joiners_and_drifters_get_weights(algorithm):
    settings = tiny(algorithm, "Cue")
    (first, learner), (second, _), (joiner, _) = (actor_and_learner(settings) for _ in range(3))
    actors = {0: first, 1: second}

    def full_copies(generations, among):
        traffic = run_generations(learner, among, generations)
        return sum(order.params is not None for order, _ in traffic)

    assert full_copies(200, actors) == 2
    assert full_copies(30, {0: first}) == 0  # The other has thirty generations to catch up on.
    actors[2] = joiner
    assert full_copies(20, actors) == 1
    second.strategy.state["weights"][3] = np.nextafter(second.strategy.state["weights"][3], 9)
    assert (full_copies(20, actors), learner.metrics["drifts"]) == (1, 1)
    expected = learner.strategy.state
    assert expected["weights"].any()
    assert full_copies(1, actors) == 0
    for actor in actors.values():
        assert all(np.array_equal(actor.strategy.state[name], expected[name]) for name in expected)


def test_a_step_has_the_same_bits_without_wide_vector_instructions():
    code = """
import numpy as np
from learner.algorithms.es import *
rng = np.random.default_rng(0)
noise = rng.standard_normal(9999, np.float32)
strategy = ESStrategy(ESSettings(name="es", episodes_per_member=9), noise, noise[:999])
for _ in range(50):
    trials = strategy.draw(rng)
    strategy.apply(Results(trials.offsets, rng.random(len(trials.offsets))))
print(strategy.checksum())
"""
    optional = " ".join(np.show_config("dicts")["SIMD Extensions"].get("found", []))
    checksums = {
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | variables)
        for variables in ({}, {"NPY_DISABLE_CPU_FEATURES": optional})
    }
    assert len(checksums) == 1


def test_traffic_does_not_grow_with_the_network():
    sizes = set()
    for hidden in ([4], [200, 200]):
        actor, learner = actor_and_learner(tiny("es", "Steady") | {"network.hidden": hidden})
        order, packet = run_generations(learner, {0: actor}, 3)[-1]
        sizes.add(len(pickle.dumps((replace(order.task, checksum=0), order.params, packet))))
    assert len(sizes) == 1


@each_strategy
@pytest.mark.parametrize("fate", ["slow", "dead"])
def test_a_straggler_neither_stalls_nor_changes_a_generation(algorithm, fate):
    settings = tiny(algorithm, "Cue") | {"env.id": "CartPole-v1"}
    (fast, learner), (slow, undisturbed) = actor_and_learner(settings), actor_and_learner(settings)
    learner._clock = count().__next__
    (_, order), (_, late_order) = learner.orders([0, 1])
    learner.receive(0, serve(fast, order.params, order.task))
    if fate == "dead":
        learner.forget(1)
    run_generations(learner, {0: fast}, 1)
    assert learner.metrics["dropped_share"] == pytest.approx(1 / 3)
    if fate == "slow":
        assert not learner.receive(1, serve(slow, late_order.params, late_order.task))
    # Episodes differ in length here, and the step is just what it would have been.
    run_generations(undisturbed, {0: slow}, 1)
    assert undisturbed.strategy.checksum() == learner.strategy.checksum()


def test_the_survival_bonus_is_left_out_of_fitness_but_not_of_the_score():
    settings = tiny("es", "Cue") | {"env.id": "CartPole-v1", "algorithm.weight_decay": 0}
    actor, learner = actor_and_learner(
        settings | {"algorithm.survival_bonus": 1}
    )  # All that CartPole pays
    before, (slot, order) = learner.policy.flat.clone(), next(learner.orders([0]))
    learner.receive(slot, packet := serve(actor, order.params, order.task))
    assert learner.update()["member_return_mean"] > 7
    assert all(score == length for score, length, _ in packet.episodes)
    assert learner.policy.flat.equal(before)


def test_a_nan_return_names_its_actor_and_moves_nothing():
    with pytest.raises(troupe.RunError, match=r"(?s)Actor 0 .* reward on step 5"):
        train("run", tiny("es", "Faulty", fault="reward"))
    assert checkpoints.load_newest(Path("run/checkpoints")).learner["version"] == 0
    actor, learner = actor_and_learner(tiny("es", "Steady"))
    ((_, order),) = learner.orders([7])
    packet = serve(actor, order.params, order.task)
    packet.payload.returns[0] = np.nan
    with pytest.raises(troupe.RunError, match="Actor 7"):
        learner.receive(7, packet)


@each_strategy
def test_an_endless_env_cannot_hang_a_generation(algorithm):
    small = {"algorithm.population": 2, "algorithm.episodes_per_member": 1}
    small |= {"algorithm.centre_episodes": 1} if algorithm == "es" else {}
    run = train("run", tiny(algorithm, "Steady", 1, length=-1), small)
    assert run.metrics["updates"] == 1
    assert {episode["length"] for episode in lines("run", "episodes")} == {10_000}


@each_strategy
def test_the_score_and_the_saved_policy_are_the_centres(algorithm):
    settings = tiny(algorithm, "Thirteen", 10**5, length=1) | {"stop.return": -0.05}
    run = train("run", settings, {"algorithm.sigma": 0.1, "algorithm.population": 32})
    assert run.stopped_by == "stop.return"
    assert run.metrics["member_return_mean"] < -0.1
    assert troupe.evaluate(run.path, 1).mean == pytest.approx(
        lines("run", "episodes")[-1]["return"], abs=1e-5
    )


@pytest.mark.parametrize(
    ("algorithm", "space"), [("es", "far"), ("es", "image"), ("hill_climb", "far")]
)
def test_searches_learn_from_raw_observations(algorithm, space):
    settings = tiny(algorithm, "Cue", 10**5, space=space, length=4) | {"stop.return": 4}
    run = train("run", settings, {"algorithm.virtual_batch": 16} if space == "image" else {})
    policy, show = troupe.load_policy(run.path), Cue.SPACES[space][1]
    assert [policy.act(show(bit)) for bit in (0, 1)] == [0, 1]
    with pytest.raises(troupe.InputError, match="no value function"):
        policy.value(show(0))


@pytest.mark.parametrize(("algorithm", "space"), [("es", "image"), ("hill_climb", "far")])
def test_a_resumed_search_equals_an_unbroken_one(algorithm, space):
    small = {"algorithm.virtual_batch": 8} if space == "image" else {}
    settings = tiny(algorithm, "Cue", 300, space=space) | small
    train("unbroken", settings)
    train("broken", settings | {"stop.steps": 200})
    troupe.resume("broken", {"stop.steps": 300})
    unbroken, broken = (
        checkpoints.load_newest(Path(n, "checkpoints")) for n in ("unbroken", "broken")
    )
    torch.testing.assert_close(broken.weights, unbroken.weights, rtol=0, atol=0)
