"""The built-in games against OpenSpiel, and the checks of a user's own."""

import numpy as np
import pyspiel
import pytest
from toy_games import minimax, source_of

from actors.errors import InputError
from actors.games import backgammon
from actors.games.game import CHANCE, MOVE
from actors.games.table import Games

pytestmark = pytest.mark.xdist_group("games")  # So that numba compiles them only once


@pytest.mark.parametrize(
    ("ours", "theirs"), [("TicTacToe", "tic_tac_toe"), ("ConnectFour", "connect_four")]
)
def test_random_games_go_as_in_open_spiel(ours, theirs):
    new_game, rng, results = (
        source_of(f"troupe/{ours}-v0").game_factory(),
        np.random.default_rng(0),
        set(),
    )
    for _ in range(400):
        game, state = new_game(), pyspiel.load_game(theirs).new_initial_state()
        while not state.is_terminal():
            assert game.returns() is None and game.player == state.current_player()
            assert np.flatnonzero(game.legal_mask()).tolist() == state.legal_actions()
            game.apply(move := rng.choice(state.legal_actions()))
            state.apply_action(move)
        assert game.returns() == state.returns()
        results.add(state.returns()[0])
    assert {1, -1} <= results


def test_connect_four_shows_the_stones_and_the_cells_that_would_make_four():
    new_game, rng = source_of("troupe/ConnectFour-v0").game_factory(), np.random.default_rng(1)
    lines = [
        [(row + n * up, column + n * right) for n in range(4)]
        for row, column in np.ndindex(6, 7)
        for up, right in [(0, 1), (1, 0), (1, 1), (1, -1)]
        if row + 3 * up < 6 and 0 <= column + 3 * right < 7
    ]
    for _ in range(8):
        game, board = new_game(), np.full((6, 7), -1)
        while game.returns() is None:
            expected = np.zeros((4, 6, 7))
            for plane, player in enumerate((game.player, 1 - game.player)):
                expected[plane] = board == player
                for line in lines:
                    if len(others := [cell for cell in line if board[cell] != player]) == 1:
                        expected[2 + plane][others[0]] = board[others[0]] < 0
            np.testing.assert_array_equal(game.observation(), expected)
            column = rng.choice(np.flatnonzero(game.legal_mask()))
            board[(board[:, column] >= 0).sum(), column] = game.player
            game.apply(column)


def test_hexapawn_has_its_known_tree_and_the_second_player_wins():
    def games(game):
        if game.returns():
            return 1
        total = 0
        for action in np.flatnonzero(game.legal_mask()):
            (child := game.clone()).apply(action)
            total += games(child)
        return total

    first = source_of("troupe/Hexapawn-v0").game_factory()()
    assert games(first) == 134 and minimax(first).tolist() == [-1, 1]
    assert [first.move_name(n) for n in np.flatnonzero(first.legal_mask())] == [
        "a1a2",
        "b1b2",
        "c1c2",
    ]


def our_plays(game):
    """The positions that a whole turn can leave, as the mover's checkers and the other's."""
    level, ends = {game.key(): game}, {}
    while level:
        parents, level = level.values(), {}
        for parent in parents:
            for action in np.flatnonzero(parent.legal_mask()):
                (child := parent.clone()).apply(action)
                own, other = map(tuple, backgammon.checkers(child.states[0]))
                if child.player != game.player or child.returns():
                    ends[(own, other) if child.returns() else (other, own)] = child
                else:
                    level[child.key()] = child
    return ends


def their_plays(state):
    mover, ends, level = state.current_player(), {}, {None: state}

    def checkers(state, player):
        points = [state.board(player, n if player else 23 - n) for n in range(24)]
        return (*points, round(state.observation_tensor(player)[192]))

    while level:
        parents, level = level.values(), {}
        for parent in parents:
            for child in map(parent.child, parent.legal_actions()):
                position = checkers(child, mover), checkers(child, 1 - mover)
                (level if child.current_player() == mover else ends)[position] = child
    return ends


def test_backgammon_allows_the_plays_that_open_spiel_does():
    new_game, rng, turns = (
        source_of("troupe/Backgammon-v0").game_factory(),
        np.random.default_rng(2),
        0,
    )
    rolls = [tuple(roll) for roll in backgammon.ROLLS.tolist()]
    for _ in range(4):
        game, state = new_game(), pyspiel.load_game("backgammon").new_initial_state()
        while not state.is_terminal():
            outcomes, mover = state.chance_outcomes(), game.player
            offered = {n: p for n, p in outcomes if "O starts" not in state.action_to_string(n)}
            named = {n: state.action_to_string(n).split("roll")[1] for n in offered}
            dice = {
                n: tuple(sorted(map(int, filter(str.isdigit, text)))) for n, text in named.items()
            }
            roll = rolls.index(dice[outcome := rng.choice(list(offered))][::-1])
            chance = sum(offered[n] for n in offered if dice[n] == dice[outcome]) / sum(
                offered.values()
            )
            assert game.chances()[roll] == pytest.approx(chance)
            state.apply_action(outcome)
            game.apply(roll)
            assert state.current_player() == mover
            theirs = their_plays(state)
            if game.player != mover:  # No move is possible.
                (state,) = theirs.values()
                assert tuple(map(tuple, backgammon.checkers(game.states[0])))[::-1] in theirs
                continue
            ours, turns = our_plays(game), turns + 1
            assert ours.keys() == theirs.keys()
            chosen = sorted(ours)[rng.integers(len(ours))]
            game, state = ours[chosen], theirs[chosen]
        assert game.returns() == state.returns()
    assert turns > 200


@pytest.mark.parametrize(
    ("name", "kwargs", "count"),
    [
        ("troupe/TicTacToe-v0", {}, 7),
        ("troupe/ConnectFour-v0", {}, 1),
        ("troupe/Hexapawn-v0", {}, 0),
        ("open_spiel/othello", {}, 3),  # The others would swap the colours of its first discs.
        ("open_spiel/go", {"board_size": 3}, 7),
        ("toy_games:Nim", {}, 0),
    ],
)
def test_symmetries_are_found_by_playing(name, kwargs, count):
    assert len(source_of(name, **kwargs).game.symmetries) == count


@pytest.mark.parametrize("name", ["tic_tac_toe", "pig", "kuhn_poker", "matrix_rps"])
def test_open_spiels_batch_rules_agree_with_its_single_games(name):
    source, rng = source_of(f"open_spiel/{name}"), np.random.default_rng(0)
    games, ids = Games(source.rules(), 8, 1000), np.arange(8)
    games.restart(ids)
    for _ in range(12):
        for row in np.flatnonzero(games.kinds == MOVE):
            game, seen = games.states[row], games.rules.observe(games.states[[row]])[0]
            assert games.players[row] == game.state.current_player()
            np.testing.assert_array_equal(games.masks[row], game.legal_mask())
            np.testing.assert_array_equal(seen, game.observation().ravel())
            if source.game.secrecy:
                assert seen.tolist() == game.state.information_state_tensor()
        games.move(ids, (games.masks * (1 + rng.random(games.masks.shape))).argmax(1))
        assert CHANCE not in games.kinds


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("toy_games:SharesState", {}, r"a move on a clone\(\) changed the original"),
        ("toy_games:Stuck", {}, "no legal move that is not over"),
        ("toy_games:RollsItsOwnDice", {}, r"offer what is random in chances\(\)"),
        ("toy_games:Blind", {}, r"lacks legal_mask\(\)"),
        ("open_spiel/otello", {}, "Did you mean othello"),
        ("open_spiel/go", {"size": 5}, "no parameter size. It has: board_size"),
        ("troupe/TicTacToe-v0", {"size": 5}, "env.kwargs.size would be ignored"),
    ],
)
def test_a_faulty_game_is_named(name, kwargs, message):
    with pytest.raises(InputError, match=message):
        source_of(name, **kwargs)
