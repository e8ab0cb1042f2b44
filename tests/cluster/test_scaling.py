"""`actors.count: auto` on a model of a cluster, whose actors and learner are only numbers."""

import math
from types import SimpleNamespace

import pytest
from helpers import tiny

from cluster.metrics.tracker import Tracker
from cluster.pool import scaling
from cluster.run.resolution import resolve
from troupe.experiments import override

ACTORS_PER_NODE = 4


class Cluster:
    """A pool and its nodes. An actor is ready at once, on the first node that has room."""

    home = "head"

    def __init__(self, monkeypatch, settings, nodes, is_auto=True):
        self.now, self.places, self.nodes, self.tracker = 0.0, {}, nodes, Tracker(0)
        monkeypatch.setattr(scaling.time, "monotonic", lambda: self.now)
        resolved = resolve(override({}, settings))
        resolved = type(resolved)(**vars(resolved) | {"most_actors": 64 * is_auto})
        controls = SimpleNamespace(take_count=lambda: None)
        self.scaler = scaling.Scaler(resolved, self, self, self.tracker, controls, print)
        self.retire = self.places.pop

    def start(self, slot, life):
        taken = list(self.places.values())
        self.places[slot] = next(n for n in map(str, range(99)) if taken.count(n) < ACTORS_PER_NODE)

    def room(self):
        return max(1, self.nodes * ACTORS_PER_NODE)

    def count(self, wanted, unplaced):
        return 64

    def unplaced(self):
        return []

    def alive(self):
        return 1

    def report(self, wanted, unplaced):
        pass

    def run(self, seconds, shares):
        """`shares` gives the busy shares of an actor and of the learner, for so many actors."""
        supervisor, counts = self.scaler.supervisor, []
        for _ in range(seconds):
            self.now += 1
            self.scaler.adjust()
            for slot in self.places.keys() - supervisor.alive:
                supervisor.ready(slot, self.places[slot])
            self.scaler.count()
            counts.append(count := len(self.places))
            actor, learner = shares(count)
            self.tracker.add_time("actor", {"env": count * actor, "waiting": count * (1 - actor)})
            self.tracker.add_time("learner", {"learning": learner, "waiting": 1 - learner})
            self.tracker.updates += 1
        return counts


def filled_by(needed, efficiency=1.0):
    """Actors and learner that overlap. An actor can work for `efficiency` of its time at most."""
    return lambda count: (efficiency * min(1, needed / count), min(1, count / needed))


@pytest.mark.parametrize("nodes", [0, 16])
@pytest.mark.parametrize("needed", [3, 10, 40, 500])
def test_auto_settles_on_the_actors_that_pay_and_on_whole_nodes(monkeypatch, needed, nodes):
    cluster = Cluster(monkeypatch, tiny("impala", "Cue"), nodes)
    (count,) = set(cluster.run(120, filled_by(needed))[80:])
    assert min(needed, 64) <= count <= min(math.ceil(1.25 * needed), 64)
    assert len(set(cluster.places.values())) == math.ceil(count / ACTORS_PER_NODE)


def test_auto_follows_a_learner_that_slows_down_and_speeds_up(monkeypatch):
    cluster = Cluster(monkeypatch, tiny("impala", "Cue"), 16)
    assert [cluster.run(60, filled_by(needed))[-1] for needed in (29, 9, 19)] == [32, 10, 21]


def test_actors_that_must_wait_for_one_another_are_not_released_again_and_again(monkeypatch):
    counts = Cluster(monkeypatch, tiny("impala", "Cue"), 16).run(500, filled_by(20, 0.6))
    assert len(set(counts[250:])) == 1 and 19 <= counts[-1] <= 26


@pytest.mark.parametrize(("learner_s", "expected"), [(1, 16), (100, 4), (1000, 1)])
def test_actors_that_take_turns_stay_while_they_shorten_an_update(monkeypatch, learner_s, expected):
    def shares(count):  # A batch is 16 packets of a second each.
        update_s = learner_s + math.ceil(16 / count)
        return 16 / count / update_s, learner_s / update_s

    cluster = Cluster(monkeypatch, tiny("ppo", "Cue") | {"algorithm.batch_steps": 1024}, 4)
    assert cluster.run(60, shares)[-1] == expected


def test_a_fixed_count_is_kept_and_told_once_how_many_are_idle(monkeypatch, caplog):
    cluster = Cluster(monkeypatch, tiny("impala", "Cue") | {"actors.count": 30}, 8, is_auto=False)
    assert set(cluster.run(60, filled_by(9))) == {30}
    assert cluster.tracker.actors_idle == 20
    assert caplog.text.count("20 of 30 actors are idle") == caplog.text.count("learner.count") == 1


def test_auto_does_not_grow_for_a_learner_that_is_full_or_for_an_outage(monkeypatch):
    cluster = Cluster(monkeypatch, tiny("apex", "Cue"), 2)
    assert set(cluster.run(60, lambda count: (1, 1))) == {8}
    cluster.tracker.replay_metrics = {"replay_up": 0}
    assert set(cluster.run(60, lambda count: (1, 0))) == {8}
