"""Both searches against plain minimax, and cases with known answers."""

from functools import partial

import numpy as np
import pytest
from toy_games import (
    Endless,
    Nim,
    Table,
    Tree,
    minimax,
    perfect,
    rules_for,
    source_of,
    states_after,
    value_after,
)

from actors.errors import InputError
from actors.search import alpha_beta, trees
from actors.search.afterstates import best_turns
from actors.search.alpha_beta import MAX_DEPTH, AlphaBeta
from actors.search.evaluation import knowing_nothing, with_rollouts
from actors.search.mcts import MCTS, GameModel

pytestmark = pytest.mark.xdist_group("games")
ROOTS = pytest.mark.parametrize("root", ["gumbel", "puct"])


def rng():
    return np.random.default_rng(0)


def constant(rules, value, logits=None):
    """Every position is worth this to its mover, and the opposite to the other."""

    def evaluate(states, players):
        values = np.where(players[:, None] == np.arange(2), value, -value).astype("f")
        return np.tile(np.array(logits or [0] * rules.actions, "f"), (len(states), 1)), values

    return evaluate


def search(rules, evaluate, mcts, states=None, noise=None):
    model = GameModel(rules, evaluate)
    return mcts.search(
        model.nodes(rules.start(1) if states is None else states), model.expand, noise
    )


@pytest.mark.parametrize("players", [2, 3])
def test_alpha_beta_to_the_end_is_minimax_and_its_bounds_hold(players):
    rules = rules_for(partial(Tree, players=players))
    games = [Tree(seed, players=players) for seed in range(25)]
    searcher = AlphaBeta(rules, knowing_nothing(rules, rng()), MAX_DEPTH, rng())
    lines, bounds = searcher.search(np.fromiter(games, object))
    for game, line, found in zip(games, lines, bounds, strict=True):
        best = minimax(game, game.player)[game.player]
        assert line.values[game.player] == pytest.approx(best, abs=1e-6)
        assert value_after(game, line.action, game.player) == pytest.approx(best)
        assert found[-1].node.state is game and found[-1].low == found[-1].high
        for node, seat, low, high in found:
            assert low - 1e-6 <= minimax(node.state, seat)[seat] <= high + 1e-6
    assert any(each.low < each.high for found in bounds for each in found)  # It has pruned.


@pytest.mark.parametrize("depth", [1, 2])
def test_alpha_beta_with_a_perfect_evaluator_is_minimax(depth):
    rules, games = rules_for(Tree), [Tree(seed) for seed in range(15)]
    lines, _ = AlphaBeta(rules, perfect(rules), depth, rng()).search(np.fromiter(games, object))
    for game, line in zip(games, lines, strict=True):
        assert value_after(game, line.action) == pytest.approx(minimax(game)[game.player])


def test_minimax_chooses_evenly_among_its_best_moves_and_only_those():
    rules = source_of("troupe/TicTacToe-v0").rules()
    searcher = AlphaBeta(rules, knowing_nothing(rules, rng()), MAX_DEPTH, rng())
    lines, _ = searcher.search(states_after(rules, *[[0, 4, 8]] * 200))
    counts = np.bincount([line.action for line in lines], minlength=9)
    assert counts[[1, 3, 5, 7]].min() > 30 and counts[[1, 3, 5, 7]].sum() == 200


def test_a_game_too_large_to_search_to_the_end_is_refused(monkeypatch):
    monkeypatch.setattr(alpha_beta, "_MOST_EXPANSIONS", 500)
    rules = source_of("troupe/ConnectFour-v0").rules()
    with pytest.raises(InputError, match="too large to search to the end"):
        AlphaBeta(rules, knowing_nothing(rules, rng()), MAX_DEPTH, rng()).search(rules.start(1))


@ROOTS
@pytest.mark.parametrize("players", [2, 3])
def test_mcts_that_reaches_every_end_is_minimax(root, players):
    rules = rules_for(partial(Tree, players=players, depth=3))
    games = [Tree(seed, players=players, depth=3) for seed in range(20)]
    mcts = MCTS(3000, root, q_scale=1e-4, puct=20)
    found = search(rules, knowing_nothing(rules, rng()), mcts, np.fromiter(games, object))
    np.testing.assert_allclose(found.values, [minimax(game) for game in games], atol=1e-5)
    for game, action in zip(games, found.actions, strict=True):
        assert value_after(game, action) == pytest.approx(minimax(game)[game.player])


@ROOTS
def test_mcts_with_a_perfect_evaluator_or_with_rollouts_wins_nim(root):
    rules = rules_for(partial(Nim, 8, again=True))
    states = states_after(rules, [], [0], [1], [2], [0, 0])
    rollouts = with_rollouts(knowing_nothing(rules, rng()), 1.0, rules, 100, rng())
    for evaluate, simulations in [(perfect(rules), 12), (rollouts, 400)]:
        found = search(rules, evaluate, MCTS(simulations, root), states)
        for game, action in zip(states, found.actions, strict=True):
            assert value_after(game, action) == minimax(game)[game.player]


def test_a_whole_turn_is_chosen_by_the_position_that_it_leaves():
    rules, games = rules_for(Tree), [Tree(seed) for seed in range(30)]
    turns = best_turns(rules, perfect(rules), np.fromiter(games, object), rng())
    assert (turns.moves[:, 1] >= 0).any()
    for game, moves, state, values in zip(games, *turns, strict=True):
        assert values[game.player] == pytest.approx(minimax(game)[game.player], abs=1e-6)
        assert state.path == (*game.path, *moves[moves >= 0])


@ROOTS
@pytest.mark.parametrize(("next_player", "q"), [(0, 0.6), (1, -0.6)])
def test_signs_follow_the_player_and_not_the_depth(root, next_player, q):
    positions = {"start": (0, {0: "leaf"}), "leaf": (next_player, {0: "end"}), "end": [0.0, 0.0]}
    rules = rules_for(partial(Table, positions))
    assert search(rules, constant(rules, 0.6), MCTS(1, root)).qs[0, 0] == pytest.approx(q)


@ROOTS
def test_a_winning_move_is_worth_exactly_one_and_has_no_children(root):
    positions = {"start": (0, {0: "on", 1: "won"}), "on": (1, {0: "start"}), "won": [1.0, -1.0]}
    rules = rules_for(partial(Table, positions))
    found = search(rules, constant(rules, 0.3), MCTS(10, root))
    assert found.qs[0, 1] == 1 and found.actions[0] == 1 and found.values.tolist() == [[1, -1]]
    assert found.nodes == 2 + found.visits[0, 0]


def test_noise_is_mixed_into_the_priors_of_legal_moves_once(monkeypatch):
    positions = {"start": (0, {0: "on", 1: "on"}), "on": (1, {0: "start"})}
    rules, priors, conclude = rules_for(partial(Table, positions)), [], trees.conclude
    monkeypatch.setattr(
        trees, "conclude", lambda *a: [priors.append(a[2]["prior"][:2]), conclude(*a)]
    )
    evaluate = constant(rules, 0.0, np.log([0.2, 0.2, 0.6]).tolist())
    for noise in (np.array([[1, 0, 5]], "f"), None):
        assert search(rules, evaluate, MCTS(20, "puct"), noise=noise).policy[0, 2] == 0
    np.testing.assert_allclose(priors, [[0.625, 0.375], [0.5, 0.5]], rtol=1e-5)


def test_gumbels_target_completes_the_qs_with_the_mixed_value():
    positions = {"start": (0, {0: "on", 1: "on"}), "on": (0, {0: "on"})}
    rules = rules_for(partial(Table, positions))

    def evaluate(states, players):
        values = np.array([[state.at == "on", 0] for state in states], "f")
        return np.zeros((len(states), 3), "f"), values

    found = search(rules, evaluate, MCTS(1, q_scale=0.2))  # Returns span 2, so the factor is 5.1.
    np.testing.assert_allclose(found.policy, [[0.928, 0.072, 0]], atol=1e-3)


@ROOTS
def test_a_tree_does_not_depend_on_its_batch(root):
    rules = source_of("troupe/ConnectFour-v0").rules()
    weights = rng().normal(size=(168, 8)) / 3

    def evaluate(states, players):
        outputs = np.array([seen @ weights for seen in rules.observe(states)], "f")
        return outputs[:, :7].copy(), np.tanh(outputs[:, 7:]) * np.array([1, -1], "f")

    states, mcts = states_after(rules, [3, 3, 4, 4, 5, 0], [1, 2]), MCTS(40, root)
    noise = mcts.draw_noise(np.ones((2, 7)), rng())
    both, alone = (search(rules, evaluate, mcts, states[n:], noise[n:]) for n in (0, 1))
    assert both.visits[1].tolist() == alone.visits[0].tolist() and alone.visits.sum() == 40


def test_sequential_halving_spends_its_visits_on_the_best_moves():
    rules = source_of("troupe/ConnectFour-v0").rules()
    found = search(rules, constant(rules, 0.0, [0, 1, 2, 3, 4, 5, 6]), MCTS(16, considered_moves=4))
    assert found.visits.tolist() == [[0, 0, 0, 2, 2, 6, 6]] and found.actions[0] == 6


@ROOTS
def test_positions_that_lead_to_each_other_do_not_trap_it(root):
    rules = rules_for(Endless)
    assert search(rules, constant(rules, 0.0), MCTS(8, root)).nodes == 9
