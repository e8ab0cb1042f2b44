"""Several agents: their streams of steps, their policies and critics, and the refusals."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import actor_and_learner, lines, train
from pettingzoo.test import parallel_api_test
from toy_teams import team

import troupe
from actors.envs import shock_physics as physics
from actors.envs.seats import Seats, SeatSpaces
from actors.envs.shock_duel import ShockDuel
from actors.errors import InputError
from cluster.config.schema import AgentSettings
from cluster.pool.protocol import serve
from cluster.run.resolution import resolve
from cluster.run.seating import seats_by_policy
from learner.batches import outcomes_of, to_batch
from learner.returns import lambda_advantages
from troupe.experiments import override

CPU = torch.device("cpu")


def batches(settings, count=1, choose=None):
    """Of one env, for each policy: its unrolls one after the other."""
    actor, learner = actor_and_learner(settings | {"actors.envs": 1})
    if choose:
        actor._parts[0].chooser = lambda task: choose
    order = next(learner.orders([0]))[1]
    packets = [serve(actor, order.params, order.task).payload.packets for _ in range(count)]
    return [
        [to_batch([each.payload.arrays], CPU) for each in part]
        for part in zip(*packets, strict=True)
    ], learner


def steps_of(unrolls, column, *names):
    return [
        tuple(each[name][t, column].tolist() for name in names)
        for each in unrolls
        for t in each["valid"][:, column].nonzero()[:, 0]
    ]


@pytest.mark.parametrize("env", ["pettingzoo.classic.tictactoe_v3:env", "open_spiel/tic_tac_toe"])
@pytest.mark.parametrize("unroll", [1, 2, 8])
def test_a_turn_based_step_has_the_rewards_until_the_next_turn(env, unroll):
    moves = iter([0, 3, 1, 4, 2] * 99)
    settings = team(env) | {"algorithm.unroll": unroll}
    (unrolls,), _ = batches(settings, 16 // unroll, lambda outputs: np.array([next(moves)]))
    crosses, noughts = (steps_of(unrolls, n, "actions", "rewards", "terminated") for n in (0, 1))
    assert crosses[:9] == [(0, 0, False), (1, 0, False), (2, 1, True)] * 3
    assert noughts[:6] == [(3, 0, False), (4, -1, True)] * 3


def test_agents_that_die_and_join_have_returns_of_their_own():
    ((a,), (b,), (c,)), learner = batches(team("Scripted"))

    def returns(batch):
        outcomes = outcomes_of(batch, learner._parts[0].policy)
        return lambda_advantages(outcomes, 0 * batch["values"], 0.5, 1.0)[batch["valid"]].tolist()

    assert returns(a) == [1.5, 1] * 4 and returns(b) == [4] * 3 and returns(c) == []
    assert steps_of([b], 0, "observations")[0][0][0] == 2


def test_a_time_limit_keeps_the_final_observation_and_a_step_spans_two_unrolls():
    (unrolls, _), _ = batches(team("Cues") | {"algorithm.unroll": 3}, 6)
    steps = steps_of(unrolls, 0, "observations", "actions", "rewards", "truncated")
    assert [step[3] for step in steps[:12]] == [False, False, False, True] * 3
    assert all(reward == (np.argmax(seen[:3]) == action) for seen, action, reward, _ in steps)
    for each in unrolls:
        assert (each["observations"][1:][each["valid"]][:, :3].sum(1) == 1).all()


@pytest.mark.parametrize("algorithm", ["ppo", "impala", "pqn"])
def test_unlike_agents_learn_their_own_tasks_and_are_scored_by_name(algorithm):
    settings = team("Cues", algorithm, pointers=int(algorithm != "pqn"))
    run = train(
        "run", settings | ({"algorithm.epsilon_decay_steps": 500} if algorithm == "pqn" else {})
    )
    result = troupe.evaluate(run.path, 10)
    assert len(result.by_agent) == 3 - (algorithm == "pqn") and min(result.by_agent.values()) == 4
    assert result.mean == 4 and run.metrics["info/return/picker_1"] > 3
    assert ("policy/pointer/value_loss" in run.metrics) == (algorithm != "pqn")
    picker = troupe.load_policy(run.path, agent="picker_1")
    assert [picker.act(cue, [1, 1, 0]) for cue in (0, 1)] == [0, 1]
    resumed = troupe.resume(run.path, {"stop.steps": 2200, "eval.episodes": 5})
    assert resumed.metrics["updates"] > run.metrics["updates"] and resumed.evaluation["mean"] > 3.5


def test_each_agent_has_a_memory_of_its_own():
    settings = team("Cues", steps=5000, pointers=0, delayed=True) | {"network.lstm": True}
    assert troupe.evaluate(train("run", settings).path, 20).mean == 2


def test_a_central_critic_sees_the_state_and_the_export_needs_only_the_observation():
    runs = {
        c: train(c, team("Cues", luck=3.0) | {"agents.critic": c, "algorithm.gamma": 0.0})
        for c in ("own", "auto")
    }
    assert (
        runs["own"].metrics["explained_variance"]
        < 0.3
        < 0.8
        < runs["auto"].metrics["explained_variance"]
    )
    path, seen = runs["auto"].path, np.array([[1, 0], [-1, 0]], "f")
    troupe.export(path, "pointer.onnx", agent="pointer_0")
    (actions,) = onnxruntime.InferenceSession("pointer.onnx").run(["action"], {"obs": seen})
    np.testing.assert_allclose(
        actions, troupe.load_policy(path, agent="pointer").act_batch(seen), atol=1e-5
    )
    assert actions[0, 0] > 0 > actions[1, 0]
    troupe.evaluate(path, 1, video="all.gif")
    assert Path("all.gif").stat().st_size
    for agent, message in [(None, "several policies"), ("nobody", "no agent called 'nobody'")]:
        with pytest.raises(InputError, match=message):
            troupe.load_policy(path, agent=agent)


def test_mpe_is_grouped_by_name_and_its_state_is_not_computed_twice():
    resolved = resolve(override({}, team("mpe2.simple_tag_v4:parallel_env")))
    members, seats = resolved.setup.spec.options["members"], resolved.setup.source.seats
    assert [name for name, _ in members] == ["adversary", "agent"] and not resolved.setup.league
    assert resolved.experiment.agents.critic == "central"
    assert (seats.state_size, seats.has_own_state) == (62, False)
    apart = {
        "agents.policies": {"lead": "adversary_0", "rest": ["adversary_[12]"], "prey": "agent_*"}
    }
    spec = resolve(override({}, team("mpe2.simple_tag_v4:env") | apart)).setup.spec
    assert spec.options["of_seat"] == [0, 1, 1, 2]


def test_a_duel_is_the_same_game_for_both_players():
    parallel_api_test(ShockDuel(), 50)
    rng, rinks = np.random.default_rng(0), physics.Rinks.empty(400)
    for duel in range(200):
        rinks.face_off_duel(duel, rng)
    swap, goals, closest = np.arange(400) ^ 1, 0, 9.0
    for _ in range(200):
        towards = (rinks.puck - rinks.vehicle) * rinks.heading.conj()
        pushes = np.tile(np.column_stack([towards.real, towards.imag]), 2) * 9
        swapped = rinks.take(swap)
        scored = physics.advance_duels(rinks, pushes)
        physics.advance_duels(swapped, pushes[swap])
        np.testing.assert_allclose(
            physics.sense_duels(swapped), physics.sense_duels(rinks)[swap], atol=2e-3
        )
        assert (scored[::2] == -scored[1::2]).all() and (rinks.puck[::2] == -rinks.puck[1::2]).all()
        goals, closest = (
            goals + scored.any(),
            min(closest, np.abs(rinks.vehicle[::2] + rinks.vehicle[1::2]).min()),
        )
    assert goals and 1.5 * physics.VEHICLE_RADIUS < closest < 2.01 * physics.VEHICLE_RADIUS


@pytest.mark.parametrize(
    ("env", "more", "message"),
    [
        (
            "Cues",
            {"agents.policies": {"all": "p*", "x": "q*"}},
            "picker_0 and pointer_0 have unequal spaces",
        ),
        ("Cues", {"agents.policies": {"x": "hunter_*"}}, r"'hunter_\*' matches no agent"),
        ("Cues", {"agents.policies": {"x": "picker_*"}}, "pointer_0 matches no policy"),
        (
            "Cues",
            {"agents.policies": {"x": "picker_*", "y": "*_1"}},
            "picker_1 matches both x and y",
        ),
        (
            "mpe2.simple_spread_v4:parallel_env",
            {"league.opponents": "history"},
            "has only one side",
        ),
        ("tiny_envs:Steady-v0", {"league.opponents": "history"}, "has only one side"),
        ("Hands", {"league.exploiters": 1}, "league.exploiters would be ignored"),
        ("Hands", {"algorithm.name": "pqn", "agents.critic": "central"}, "only ppo and impala"),
        ("Hands", {"algorithm.name": "q_actor_critic"}, "cannot learn an env with several agents"),
        ("Hands", {"learner.count": 2}, "learner.count does not work with several agents"),
        ("Scripted", {"env.kwargs.stranger_at": 2}, "'ghost', an agent that never existed"),
    ],
)
def test_what_cannot_work_is_named(env, more, message):
    with pytest.raises(InputError, match=message):
        train("run", team(env), more)


def test_a_reward_for_nobody_that_comes_late_is_named_too():
    with pytest.raises(InputError, match="'ghost', an agent that never existed"):
        batches(team("Scripted", stranger_at=40), 6)


def test_the_dead_and_the_absent_spoil_neither_the_critic_nor_the_score():
    run = train("run", team("Scripted", steps=200) | {"agents.critic": "central"})
    result = troupe.evaluate(run.path, 2)
    assert (run.score, result.mean, result.by_agent) == (3, 3, {"a": 2, "b": 4})


def test_agents_of_one_name_are_grouped_by_their_spaces():
    spaces = [SeatSpaces({"n": n}, {}, False) for n in (1, 2, 2)]
    seats = Seats(["robot_0", "robot", "robot_1"], spaces, [0] * 3, False, False)
    assert seats_by_policy(AgentSettings(), seats) == {"robot": [0], "robot_kind2": [1, 2]}


def test_a_callback_sets_an_attribute_of_every_env_and_the_shortest_unroll_is_enough():
    settings = team("Cues", steps=600) | {"out": "run", "algorithm.unroll": 1, "actors.envs": 8}
    run = troupe.train(settings, callbacks=[lambda event: event.set_env_attr("spread", 100.0)])
    assert np.std([line["return"] for line in lines(run.path, "episodes")[-40:]]) > 50
