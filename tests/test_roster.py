"""Who is started, retired and given up on."""

import pytest

import troupe
from cluster.pool import Failure
from cluster.roster import Roster
from cluster.tally import Tally


class Cluster:
    """Stands in for both the pool and its nodes."""

    def __init__(self):
        self.started, self.avoided, self.waiting = [], [], []
        self.avoid, self.name, self.retire = self.avoided.append, str, lambda slot: None

    def start(self, slot, life):
        self.started.append((slot, life))

    def unplaced(self):
        return self.waiting


def make(count):
    cluster = Cluster()
    roster = Roster(cluster, Tally(0), cluster)
    roster.resize(count)
    return roster, cluster


def work(roster, slot, node, packets):
    roster.ready(slot, node)
    for _ in range(packets):
        roster.ordered(slot)
        roster.delivered(slot)


def test_those_without_a_node_are_retired_first_and_no_seed_comes_twice():
    roster, cluster = make(4)
    cluster.waiting = [0]
    work(roster, 2, "a", 1)
    work(roster, 3, "a", 1)
    assert roster.resize(3) == [0]
    assert roster.resize(1) == [3, 1]
    roster.resize(3)
    assert cluster.started[4:] == [(0, 1), (1, 1)]


def test_lost_nodes_never_end_a_run_and_the_learner_says_that_it_waits(caplog):
    roster, _ = make(1)
    for _ in range(10):
        work(roster, 0, "a", 0)
        roster.replace(0, Failure("Its node is gone.", node="a", lost_node=True))
    assert "No actor is left" in caplog.text


def test_a_node_on_which_alone_the_env_fails_is_avoided():
    roster, cluster = make(2)
    work(roster, 0, "good", 20)
    roster.replace(1, Failure("No such library.", is_input_error=True, node="bad"))
    assert cluster.avoided == ["bad"]


def test_a_slot_that_always_fails_pauses_while_others_work_and_else_ends_the_run():
    roster, cluster = make(2)
    work(roster, 0, "a", 20)
    for _ in range(3):
        roster.replace(1, Failure("The port is taken.", node="a"))
        roster.resize(2)
    assert cluster.started[2:] == [(1, 1), (1, 2)]
    with pytest.raises(troupe.RunError, match="Actor 0 on a failed 3 times"):
        for _ in range(3):
            roster.replace(0, Failure("The licence has run out.", node="a"))


def test_an_env_that_always_fails_after_its_first_packets_ends_the_run_too():
    roster, _ = make(1)
    with pytest.raises(troupe.RunError, match="failed 10 times"):
        for _ in range(10):
            work(roster, 0, "a", 2)
            roster.replace(0, Failure("It fails as its episode ends."))
