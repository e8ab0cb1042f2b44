"""Who is started, retired and given up on."""

import pytest

import troupe
from cluster.metrics.tracker import Tracker
from cluster.pool.protocol import Failure
from cluster.pool.supervisor import Supervisor


class Cluster:
    """Stands in for both the pool and its nodes."""

    home = "head"

    def __init__(self):
        self.started, self.avoided, self.waiting = [], [], []
        self.avoid, self.name, self.retire = self.avoided.append, str, lambda slot: None

    def start(self, slot, life):
        self.started.append((slot, life))

    def unplaced(self):
        return self.waiting


def make(count):
    cluster = Cluster()
    supervisor = Supervisor(cluster, Tracker(0), cluster)
    supervisor.resize(count)
    return supervisor, cluster


def work(supervisor, slot, node, packets):
    supervisor.ready(slot, node)
    for _ in range(packets):
        supervisor.ordered(slot)
        supervisor.delivered(slot)


def test_those_without_a_node_are_retired_first_and_no_seed_comes_twice():
    supervisor, cluster = make(4)
    cluster.waiting = [0]
    work(supervisor, 2, "a", 1)
    work(supervisor, 3, "a", 1)
    assert supervisor.resize(3) == [0]
    assert supervisor.resize(1) == [3, 1]
    supervisor.resize(3)
    assert cluster.started[4:] == [(0, 1), (1, 1)]


def test_lost_nodes_never_end_a_run_and_the_learner_says_that_it_waits(caplog):
    supervisor, _ = make(1)
    for _ in range(10):
        work(supervisor, 0, "a", 0)
        supervisor.replace(0, Failure("Its node is gone.", node="a", lost_node=True))
    assert "No actor is left" in caplog.text


def test_a_node_on_which_alone_the_env_fails_is_avoided():
    supervisor, cluster = make(2)
    work(supervisor, 0, "good", 20)
    supervisor.replace(1, Failure("No such library.", is_input_error=True, node="bad"))
    assert cluster.avoided == ["bad"]


def test_a_slot_that_always_fails_pauses_while_others_work_and_else_ends_the_run():
    supervisor, cluster = make(2)
    work(supervisor, 0, "a", 20)
    for _ in range(3):
        supervisor.replace(1, Failure("The port is taken.", node="a"))
        supervisor.resize(2)
    assert cluster.started[2:] == [(1, 1), (1, 2)]
    with pytest.raises(troupe.RunError, match="Actor 0 on a failed 3 times"):
        for _ in range(3):
            supervisor.replace(0, Failure("The licence has run out.", node="a"))


def test_an_env_that_always_fails_after_its_first_packets_ends_the_run_too():
    supervisor, _ = make(1)
    with pytest.raises(troupe.RunError, match="failed 10 times"):
        for _ in range(10):
            work(supervisor, 0, "a", 2)
            supervisor.replace(0, Failure("It fails as its episode ends."))
