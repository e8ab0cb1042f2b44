"""A3C's gradients, averaged on their nodes."""

from dataclasses import dataclass

import numpy as np
from helpers import make_policy

from learner.protocol import Packet
from learner.sources.gradient_queue import GradientQueue
from learner.sources.protocol import Payload


@dataclass
class OnNode:
    node: str
    gradient: float | None

    @property
    def is_home(self):
        return self.node == "home"

    def fetch(self):
        return None if self.gradient is None else {"gradient": self.gradient}

    def is_ready(self):
        return True

    def mean_with(self, others):
        gradients = [each.gradient for each in (self, *others)]
        return OnNode(self.node, None if None in gradients else np.mean(gradients))


def queue_of(nodes):
    """Each actor has two orders. A gradient is its actor's number."""
    queue = GradientQueue(make_policy(), "auto")
    assert len(list(queue.assign(range(len(nodes)), 0))) == 2 * len(nodes)

    def deliver(*actors, is_lost=False):
        for actor in actors:
            arrays = OnNode(nodes[actor], None if is_lost else actor)
            queue.receive(actor, Packet(0, 10, [], Payload(arrays, None, None)))

    return queue, deliver


def applied(queue):
    gradients = []
    while tickets := queue.take(0):
        if parts := queue.load(*tickets):
            gradients.append((parts[0]["gradient"], queue.done({})["gradients_per_update"]))
    return gradients


def ordered(queue, actors):
    return sorted(actor for actor, _ in queue.assign(actors, 0))


def test_a_node_gives_one_gradient_and_its_actors_get_their_orders_together():
    queue, deliver = queue_of("aaabb")
    deliver(0, 1, 2, 3, 4)
    assert (applied(queue), ordered(queue, range(5))) == ([(1, 3), (3.5, 2)], [0, 1, 2, 3, 4])
    deliver(0, 2, 3)
    assert (applied(queue), ordered(queue, range(5))) == ([], [])
    deliver(1)
    assert (applied(queue), ordered(queue, range(5))) == ([(1, 3)], [0, 1, 2])
    assert queue.steps == 80


def test_a_lost_actor_or_node_holds_nobody_up():
    queue, deliver = queue_of("aaa")
    deliver(0, 1, 2, is_lost=True)
    assert (applied(queue), ordered(queue, range(3)), queue.steps) == ([], [0, 1, 2], 0)
    assert queue.state_dict() == {"dropped": 3}
    deliver(0, 1)
    queue.forget(1)
    assert (applied(queue), ordered(queue, [0, 2])) == ([(0.5, 2)], [0])


def test_the_learners_own_node_gives_several_means():
    queue, deliver = queue_of(["home"] * 8)
    deliver(*range(8))
    applied(queue)
    deliver(4, 6)
    assert applied(queue) == [(5, 2)]
