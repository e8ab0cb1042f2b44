"""Self-play and the league: whom the main agent meets, its ratings, and what is kept."""

import numpy as np
import pytest
from helpers import actor_and_learner, lines, train
from toy_teams import team

import troupe
from cluster.metrics.prometheus import _families
from cluster.metrics.tracker import Tracker
from cluster.pool.protocol import serve
from cluster.run.resolution import resolve
from cluster.run_folder import RunFolder
from learner.protocol import LeagueSettings
from learner.teams.league import League
from troupe import yaml_reader
from troupe.status import read_status


def league_of(scores, **settings):
    league = League(LeagueSettings(**settings), np.random.default_rng(0))
    for number, score in enumerate(scores):
        league.add({}, "main", number)
        league.note(number, 10_000, 10_000 * score)
    return league


def test_snapshots_that_win_more_are_drawn_more_and_the_most_beaten_makes_room():
    league = league_of([0.5, 1.0, 0.0], opponents="prioritized", size=3)
    drawn = np.bincount([league.draw().version for _ in range(2000)]) / 2000
    np.testing.assert_allclose(drawn, np.array([0.27, 0.02, 1.02]) / 1.31, atol=0.03)
    assert league_of([0.5, 1.0, 0.0], opponents="history").chances() == pytest.approx([1 / 3] * 3)
    league.add({}, "main", 3)
    assert list(league.snapshots) == [0, 2, 3]


def test_the_rating_settles_where_elo_puts_it():
    league = league_of([0.5])
    for _ in range(200):
        league.note(0, 20, 15)
    assert league.rating == pytest.approx(400 * np.log10(3), abs=0.1)


def test_only_the_main_agents_side_is_learned_from_and_an_actor_holds_few_snapshots():
    settings = team("Hands", ladder=True) | {"league": {"opponents": "history", "past_share": 1.0}}
    actor, learner = actor_and_learner(settings | {"actors.envs": 16, "agents.critic": "own"})
    order, arrays = next(learner.orders([0]))[1], learner.policy.export()
    arrays["0:flat"][:] = 0  # It always plays its highest number.
    learner.policy.load(arrays)
    learner.policy.members[0].action_head.bias.data[2] = 50
    for _ in range(20):
        learner.league.add(learner.policy.export(), "main", 0)
    for number in range(1, 21):
        played = serve(actor, order.params, 0, learner.league.snapshots[number].params).payload
    steps = played.packets[0].payload.arrays
    valid, (games, points) = steps["valid"], played.results[0, 20]
    assert valid[:, ::2].any() and valid[:, 1::2].any() and valid.sum() >= games > 50
    assert (steps["rewards"][valid] == -1.0 * (steps["actions"][valid] < 2)).all()
    assert points / games == pytest.approx(1 / 6, abs=0.07)
    assert len(actor._matchmaker._guests) <= 2


def test_a_league_with_an_exploiter_is_bounded_is_shown_and_survives_a_resume():
    league = {"opponents": "prioritized", "exploiters": 1, "size": 5, "snapshot_every_steps": 300}
    run = train("run", team("Hands", steps=3000, ladder=True) | {"league": league})
    history = lines(run.path, "league")
    assert {each["kind"] for line in history for each in line["snapshots"]} == {"main", "exploiter"}
    assert max(len(line["snapshots"]) for line in history) == 5 == run.metrics["league_snapshots"]
    assert run.metrics["league_rating"] > 30 and "Elo" in read_status(RunFolder(run.path)).summary()
    assert troupe.match(run.path, "random", 200).points > 0.75
    newest = history[-1]["snapshots"][-1]["number"]
    assert 0.4 < troupe.match(run.path, f"snapshot:{newest}", 50).points < 0.7
    troupe.resume(run.path, {"stop.steps": 3700, "eval": {"episodes": 20, "every_steps": 200}})
    later = lines(run.path, "league")
    assert later[: len(history)] == history
    before, after = (line["snapshots"] for line in later[len(history) - 1 :][:2])
    kept = {each["number"]: each["rating"] for each in before}.items()
    assert len(kept & {each["number"]: each["rating"] for each in after}.items()) >= 3
    assert [axes.get_ylabel() for axes in troupe.plot(run.path, "a.png").axes][1] == "league_rating"
    tracker = Tracker(0)
    tracker.metrics = {"league_rating": 5.0, "policy/a/b c/entropy": 1.0}
    samples = [sample[:3] for family in _families(tracker) for sample in family.samples]
    assert ("troupe_league_rating", {}, 5.0) in samples
    assert ("troupe_policy", {"policy": "a/b c", "key": "entropy"}, 1.0) in samples


def test_exploiters_outnumber_a_small_league_that_a_resume_has_turned_on():
    run = train("run", team("Hands", steps=200))
    league = {"opponents": "prioritized", "exploiters": 3, "size": 2, "snapshot_every_steps": 1}
    troupe.resume(run.path, {"league": league, "stop.steps": 800})
    kinds = [[each["kind"] for each in line["snapshots"]] for line in lines(run.path, "league")]
    assert any("exploiter" in each for each in kinds) and max(map(len, kinds)) == 2
    assert resolve(yaml_reader.read_config(run.path / "config.yaml")).setup.league.past_share == 0.5


def test_with_simultaneous_moves_the_saved_policy_samples_and_stays_near_uniform():
    settings = {"env.id": "open_spiel/matrix_rps", "algorithm.name": "ppo", "stop.steps": 1.5e5}
    run = train("run", settings | {"cluster.address": "serial", "eval.episodes": 0})
    policy, game = troupe.load_policy(run.path), troupe.make_env(run.path)
    assert policy.mode == "sampled" and troupe.evaluate(run.path, 4).opponents == ["random"]
    np.testing.assert_allclose(policy.action_probs(game.observation(), [1, 1, 1]), 1 / 3, atol=0.05)


def test_on_ray_each_snapshot_is_sent_once():
    league = {"opponents": "history", "snapshot_every_steps": 500}
    settings = team("Hands", steps=3000) | {"league": league, "cluster.address": "local"}
    run = train("run", settings | {"actors.count": 1})
    _, learner = actor_and_learner(team("Hands"))
    size = sum(array.nbytes for array in learner.policy.export().values())
    most = run.metrics["updates"] + 1 + run.metrics["league_snapshots"]
    assert run.metrics["sent_bytes"] <= most * size
    assert sum(each["games"] > 0 for each in lines(run.path, "league")[-1]["snapshots"]) > 2
