"""The algorithms that learn games: their targets, their learning and their refusals."""

from contextlib import ExitStack
from functools import partial

import numpy as np
import pyspiel
import pytest
import torch
from helpers import actor_and_learner, lines, train
from toy_games import source_of, states_after

import troupe
from actors.errors import InputError
from cluster.pool.protocol import serve
from learner.algorithms.games.alphazero import turned
from learner.algorithms.games.muzero import MuZeroSettings, targets
from learner.base.self_play import returns_by_seat

pytestmark = pytest.mark.xdist_group("games")
SEARCHING = ["alphazero", "muzero", "td_lambda", "td_leaf", "treestrap", "samuel"]


def quick(algorithm, env="toy_games:Nim", steps=3000, **kwargs):
    settings = {
        "env": {"id": env, "kwargs": kwargs},
        "algorithm.name": algorithm,
        "cluster.address": "serial",
        "learner.threads": 1,
        "actors.envs": 32,
        "eval.episodes": 0,
        "stop.steps": steps,
    }
    if algorithm in ("alphazero", "muzero"):
        settings |= {"network.hidden": [32], "replay": {"store": "memory", "min_size": 100}}
        settings["algorithm"] = {
            "simulations": 8,
            "play_simulations": 8,
            "batch_size": 64,
            "lr": 5e-3,
        }
        settings["algorithm.samples_per_insert"] = 3
    elif algorithm != "menace":
        settings |= {"algorithm.lr": 0.02, "algorithm.minibatch_steps": 32}
    return settings


def flags(*rows):
    return {
        name: torch.tensor([[row == name[:2]] for row in rows])
        for name in ("terminated", "truncated")
    } | {"valid": torch.tensor([[row != "--"] for row in rows])}


def test_a_rivals_reward_counts_against_the_mover():
    steps = flags("", "") | {"payoffs": torch.tensor([[[1.0, -1]], [[-2, 2]]])}
    values = torch.tensor([[[9.0, 9]], [[9, 9]], [[4, -4]]])
    assert returns_by_seat(steps, values, 0.5, 1.0)[0, 0].tolist() == [1, -1]


def muzero_targets(rows, payoffs, players, values, **settings):
    steps = flags(*rows) | {"players": torch.tensor(players)[:, None]}
    steps["payoffs"] = torch.tensor(payoffs, dtype=torch.float32)[:, None]
    chosen = MuZeroSettings(name="muzero", value_lambda=1.0, **settings)
    found = targets(steps, torch.tensor(values, dtype=torch.float32)[:, None], chosen)
    return {name: each[:, 0].tolist() for name, each in found.items()}


def test_muzeros_model_foresees_nothing_after_the_end_and_is_not_asked_past_a_time_limit():
    payoffs, values = [[1], [0], [7], [7], [7]], [[5]] * 5
    find = partial(muzero_targets, payoffs=payoffs, players=[0] * 5, values=values, model_steps=3)
    ended = find(["te", "--", "", "te", "--"], gamma=0.5)
    assert ended["rewards"][:3] == [[1], [0], [0]] and ended["values"] == [[1], [0], [0], [0]]
    assert ended["counts"] == [True] * 4 and ended["is_real"] == [True, False, False, False]
    cut = find(["tr", "--", "", "te", "--"], gamma=0.5)
    assert cut["values"][0] == [3.5] and cut["counts"] == [True, False, False, False]


def test_muzeros_targets_count_from_each_mover():
    payoffs, values = [[1, -1], [-2, 2], [0, 0]], [[9, 9], [9, 9], [4, -4]]
    found = muzero_targets([""] * 3, payoffs, [0, 1, 0], values, model_steps=1, gamma=0.5)
    assert found["values"] == [[1, -1], [0, 0]] and found["rewards"] == [[1, -1], [2, -2]]
    assert found["shifts"] == [1, 1]


def test_a_mirrored_position_has_the_mirrored_policy():
    source = source_of("troupe/ConnectFour-v0")
    rules, policy = source.rules(), np.array([0.7, 0.3, 0, 0, 0, 0, 0], "f")
    states = states_after(rules, [0] * 6, [6] * 6)
    left, right = np.hstack([rules.observe(states), rules.turns(states).weights])
    sample = {"observations": np.tile(left, (40, 1)), "policy": np.tile(policy, (40, 1))}
    rows = turned(source.game.symmetries, np.random.default_rng(0), sample)
    pairs = {(seen.tobytes(), p.tobytes()) for seen, p in zip(*rows.values(), strict=True)}
    assert pairs == {(left.tobytes(), policy.tobytes()), (right.tobytes(), policy[::-1].tobytes())}


def written_positions(settings, prepare):
    with ExitStack() as stack:
        actor, _ = actor_and_learner(settings | {"actors.envs": 1}, stack=stack)
        prepare(actor)
        unrolls = [actor.unroll() for _ in range(3)]
        found = [items.rows for each in unrolls if (items := actor.writer.items(each))]
    episodes = [episode for each in unrolls for episode in each.episodes]
    return np.concatenate([rows["returns"][0] for rows in found]), episodes


def test_a_game_that_is_cut_off_rests_on_its_last_value_and_nobody_has_won():
    def everything_is_worth_two_fifths(actor):
        actor.policy.flat.zero_()
        actor.policy.value_head.bias.data[:] = torch.tensor([1, -1]) * np.arctanh(0.4)
        act = actor.searcher.act

        def without_search(ids, seen):
            actions, extras = act(ids, seen)
            states = actor.boards.states_of(ids)
            judged = actor.policy.evaluator(actor.boards, [])(states, np.array([states[0].player]))
            return actions, extras | {"values": judged[1]}

        actor.searcher.act = without_search

    settings = quick("alphazero", "toy_games:Endless", max_episode_steps=3)
    settings["algorithm"] |= {"value_lambda": 1.0, "opening_moves": 0}
    returns, episodes = written_positions(settings, everything_is_worth_two_fifths)
    np.testing.assert_allclose(returns[:3, 0], [-0.4, 0.4, -0.4], atol=1e-6)
    assert {episode[:2] for episode in episodes} == {(0, 3)}


def test_a_drawn_game_of_othello_is_over_and_worth_nothing_to_either():
    rng, game = np.random.default_rng(0), pyspiel.load_game("othello")
    while True:
        state = game.new_initial_state()
        while not state.is_terminal():
            state.apply_action(rng.choice(state.legal_actions()))
        if state.returns() == [0, 0]:
            break

    def one_move_before_the_end(actor):
        games = actor._unroller.envs._games
        games.place(np.arange(1), states_after(games.rules, state.history()[:-1]))

    returns, episodes = written_positions(
        quick("alphazero", "open_spiel/othello"), one_move_before_the_end
    )
    assert returns[0].tolist() == [0, 0] and episodes[0][:2] == (0, 1)


def test_the_classics_differ_in_the_nodes_that_they_train():
    def stones(algorithm):
        settings = quick(algorithm) | {"actors.envs": 1, "algorithm.opening_moves": 0}
        settings |= {"algorithm.depth": 2, "algorithm.unroll": 2 if algorithm == "td_leaf" else 1}
        settings |= {"algorithm.value_lambda": 0.0} if algorithm == "td_leaf" else {}
        actor, learner = actor_and_learner(settings)
        arrays = serve(actor, learner.publisher.params(0), 0).payload.arrays
        return sorted(arrays["inputs"][0].argmax(1).tolist())

    assert stones("samuel") == [9] and stones("treestrap") == [6, 7, 8, 9]
    assert 3 <= stones("td_leaf")[0] <= 7


@pytest.mark.parametrize("algorithm", [*SEARCHING, "menace"])
def test_each_learns_nim_with_extra_moves_and_goes_on_after_a_resume(algorithm):
    steps = {"muzero": 6000, "menace": 20_000, "td_lambda": 6000}.get(algorithm, 2000)
    run = train("run", quick(algorithm, steps=steps, stones=11, again=True))
    assert run.score is None  # Its own games give none.
    assert troupe.match(run.path, "minimax", 20).wins == 10  # The first player can force a win.
    resumed = troupe.resume(
        run.path, {"stop.steps": steps + 500, "eval": {"episodes": 8, "opponents": ["random"]}}
    )
    assert resumed.metrics["updates"] > run.metrics["updates"] and resumed.score > 0.4


@pytest.mark.parametrize("algorithm", ["alphazero", "muzero", "td_lambda", "treestrap", "ppo"])
def test_chance_and_three_players_are_served(algorithm):
    settings = quick(algorithm, "toy_games:Tree", 600, players=3)
    run = train("run", settings | ({"algorithm.batch_steps": 256} if algorithm == "ppo" else {}))
    result = troupe.evaluate(run.path, 6)
    assert list(result.by_agent) == ["player_0", "player_1", "player_2"]
    assert result.mean == pytest.approx(np.mean(list(result.by_agent.values())))


def test_menace_counts_a_win_by_the_others_points():
    run = train("run", quick("menace", "toy_games:ForPoints", 20_000))
    assert troupe.match(run.path, "minimax", 20).wins == 10


def test_returns_that_are_all_zero_are_no_proof_that_they_cancel():
    assert source_of("toy_games:Nim").game.is_zero_sum
    assert not source_of("toy_games:Endless").game.is_zero_sum


def test_menace_never_loses_hexapawn_as_the_second_player():
    run = troupe.train("hexapawn-menace", {"cluster.address": "serial", "eval.episodes": 0})
    result = troupe.match(run.path, "minimax", 100)
    assert (result.wins, result.losses) == (50, 50)
    troupe.export(run.path, "boxes.onnx")


@pytest.mark.parametrize("algorithm", ["muzero", "menace"])
def test_muzero_and_boxes_learn_a_gymnasium_env(algorithm):
    settings = quick(algorithm, "CartPole-v1", {"muzero": 5000, "menace": 60_000}[algorithm])
    run = train("run", settings | ({"actors.envs": 8} if algorithm == "muzero" else {}))
    assert troupe.evaluate(run.path, 4, max_length=100).mean > 50
    assert troupe.load_policy(run.path).act(np.array([0, 0, 0.1, 1.0], "f")) == 1


def test_alphago_starts_from_the_moves_of_recorded_games():
    teacher = train("teacher", quick("td_lambda", steps=6000))
    assert len(troupe.record(teacher.path, "games", 40)) == 40
    settings = quick("alphazero", steps=300) | {
        "data.path": "games",
        "algorithm.rollout_weight": 0.5,
    }
    run = train("run", settings | {"algorithm.root": "puct", "algorithm.imitation_updates": 100})
    player = troupe.load_player(run.path)
    # One simulation leaves the choice to the network, which takes the stones to a multiple of 4.
    assert [player.move(moves, 1) for moves in ([], [0, 0], [0, 1], [0, 2])] == [0, 2, 1, 0]


def test_a_game_is_scored_against_opponents_and_stops_by_that():
    settings = quick("td_lambda", steps=10**6) | {"stop.return": 0.7, "eval.episodes": 20}
    run = train("run", settings | {"eval.opponents": ["random"], "eval.every_steps": 2000})
    assert run.stopped_by == "stop.return" and run.metrics["return_mean"] is None
    assert lines(run.path, "evaluations")[-1]["mean"] == run.score >= 0.7


@pytest.mark.parametrize(
    ("algorithm", "env", "more", "message"),
    [
        *[(name, "open_spiel/kuhn_poker", {}, "has hidden information") for name in SEARCHING],
        ("alphazero", "toy_games:Hidden", {}, "has hidden information"),
        ("alphazero", "open_spiel/matrix_rps", {}, "has simultaneous moves"),
        ("td_lambda", "toy_games:SeesNothingBeforeTheRoll", {}, "chance is still to act"),
        ("alphazero", "toy_games:Nim", {"algorithm.imitation_updates": 1}, "without data.path"),
        ("menace", "toy_games:Nim", {"env.kwargs.max_episode_steps": 0}, "a whole number from 1"),
        ("alphazero", "CartPole-v1", {}, "plays games, and CartPole-v1 is none"),
        ("menace", "toy_games:Nim", {"algorithm.name": "dqn"}, "dqn cannot learn a game"),
        ("menace", "toy_games:Nim", {"env.frame_stack": 2}, "env.frame_stack would be ignored"),
        ("menace", "toy_games:Nim", {"stop.return": 1}, "only evaluation can score it"),
        ("menace", "toy_games:Nim", {"eval.opponents": ["mcts"]}, "'mcts' is no opponent"),
        ("menace", "toy_games:Hidden", {"eval.opponents": ["minimax"]}, "minimax cannot play"),
        ("menace", "CartPole-v1", {"eval.opponents": ["random"]}, "this is no self-play"),
    ],
)
def test_what_cannot_work_is_refused(algorithm, env, more, message):
    with pytest.raises(InputError, match=message):
        train("run", quick(algorithm, env), more)
