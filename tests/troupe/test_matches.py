"""Playing a saved policy: against others, from Python, and against a person."""

import json

import pytest
from helpers import train
from typer.testing import CliRunner

import troupe
from actors.evaluation.contests import wilson_interval
from troupe import doctor
from troupe.cli.app import app

pytestmark = pytest.mark.xdist_group("games")
SERIAL = {"cluster.address": "serial", "eval.episodes": 0, "learner.threads": 1}
QUICK = {"algorithm.name": "alphazero", "replay.store": "memory", "network.hidden": [8]}
QUICK |= {"actors.envs": 8, "replay.min_size": 10, "algorithm.batch_size": 8, "stop.steps": 100}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("matches") / "run"
    return str(train(folder, SERIAL | QUICK | {"env.id": "troupe/TicTacToe-v0"}).path)


def test_a_match_counts_results_and_distinct_games(run):
    words = ["match", run, "minimax", "--games", "12", "--simulations", "3000", "--json"]
    result = json.loads(CliRunner().invoke(app, words).stdout)
    assert (result["wins"], result["draws"], result["losses"]) == (0, 12, 0)
    assert (
        2 < result["distinct_games"] <= 12 and result["interval"][0] < 0.5 < result["interval"][1]
    )
    assert troupe.match(run, "random", 20, seed=3) == troupe.match(run, "random", 20, seed=3)
    assert troupe.match(run, "mcts:30", 10, 1).losses > 2


def test_two_runs_play_each_opening_from_both_sides(run):
    assert troupe.match(run, run, 10, 4, opening_moves=0).distinct_games == 2
    varied = troupe.match(run, run, 40, 4)
    assert varied.distinct_games > 20 and varied.wins == varied.losses > 0


def test_wilsons_interval_has_its_known_values():
    assert wilson_interval(0.5, 100) == pytest.approx((0.4038, 0.5962), abs=1e-4)
    assert wilson_interval(1.0, 10) == pytest.approx((0.7225, 1.0), abs=1e-4)


def test_a_game_that_never_ends_is_nobodys_win():
    endless = {"env": {"id": "toy_games:Endless", "kwargs": {"max_episode_steps": 6}}}
    result = troupe.match(train("run", SERIAL | QUICK | endless).path, "minimax", 4, 4)
    assert (result.draws, result.cut_off) == (4, 4)
    findings = doctor.check(None, {"env.id": "toy_games:Endless"})
    assert any("were cut off after 500 steps as nobody's win" in text for _, text in findings)


def test_the_doctor_names_a_games_fault():
    level, text = list(doctor.check(None, {"env.id": "toy_games:SharesState"}))[-1]
    assert level == "fix" and "the two share state" in text


def test_a_loaded_player_wins_at_once_and_refuses_impossible_moves(run):
    player = troupe.load_player(run)
    assert player.move([0, 3, 1, 4]) == 2 and player.move([0, 3, 1, 4, 8], 50) == 5
    assert player.view([0, 3, 1, 4])[0] == (2, True, 1.0, 1.0)
    for moves, message in [([0, 0], "Move 2 of those so far is 0"), ([0, 3, 1, 4, 2], "is over")]:
        with pytest.raises(troupe.InputError, match=message):
            player.move(moves)


def test_a_person_sees_the_board_and_the_view_and_may_mistype(run):
    typed = "9\nfour\n4\n4\nhint\n" + "".join(f"{cell}\n" for cell in range(9))
    result = CliRunner().invoke(app, ["play", run, "--simulations", "2000"], input=typed)
    assert result.exit_code == 0
    for text in ("0 1 2\n3 4 5", "3 X 5", "troupe's view:\n> ", "policy", "value", "troupe plays"):
        assert text in result.stdout
    assert all(f"{word!r} is not a legal move" in result.stdout for word in ("9", "four", "4"))
    assert "You lose" in result.stdout or "It is a draw" in result.stdout
    assert "You have left" in CliRunner().invoke(app, ["play", run, "--seat", "1"], input="").stdout


def test_a_person_plays_backgammon_with_the_value_of_each_move():
    settings = {"env.id": "troupe/Backgammon-v0", "algorithm.name": "td_lambda", "actors.envs": 4}
    path = str(train("run", SERIAL | settings | {"stop.steps": 100}).path)
    output = CliRunner().invoke(app, ["play", path, "--seat", "1", "--seed", "0"], input="").stdout
    assert output.count("troupe plays") == 2 and "value" in output and "O moves down" in output
    with pytest.raises(troupe.InputError, match="chance acts next"):
        troupe.load_player(path).move([])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: troupe.match(run, "minimax:0"), "should be from 1 to 100"),
        (lambda run: troupe.match(run, "minmax"), "is no run folder, and none of random"),
        (lambda run: troupe.match("random", run), "The first player must be a run"),
        (lambda run: troupe.match(run, "random", simulations=0), "Give 1 to 100,000"),
        (
            lambda run: troupe.match(
                run, train("o", SERIAL | QUICK | {"env.id": "toy_games:Nim"}).path
            ),
            "two runs of one game",
        ),
        (troupe.load_policy, "Use troupe.load_player"),
        (lambda run: troupe.export(run, "a.onnx"), "cannot be exported"),
        (lambda run: troupe.evaluate(run, video="a.gif"), "Watch it by troupe play"),
    ],
)
def test_what_cannot_be_played_is_refused(run, call, message):
    with pytest.raises(troupe.InputError, match=message):
        call(run)
