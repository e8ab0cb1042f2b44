from contextlib import ExitStack, closing

import pytest
from helpers import actor_and_learner

from learner.sources.replay import Place


@pytest.fixture
def wired():
    """Actor, learner and a client on one replay in memory, and the unrolls that are played."""

    def wire(settings, packets=0):
        actor, learner = actor_and_learner(settings, stack=stack)
        unrolls, unroll = [], actor._unroller.unroll
        actor._unroller.unroll = lambda *words: unrolls.append(unroll(*words)) or unrolls[-1]
        actor.set_params(next(learner.orders([0]))[1].params)
        learner.forget(0)
        for _ in range(packets):
            actor.collect(Place(0, 1, 0))
        stack.enter_context(closing(actor))
        stack.enter_context(closing(learner))
        return actor, learner, learner.source.client, unrolls

    with ExitStack() as stack:
        yield wire
