"""The algorithms, by the name that an experiment gives."""

from functools import partial

from actors import plugins
from learner.algorithms import (
    a2c,
    a3c,
    apex,
    dqn,
    es,
    hill_climb,
    impala,
    ppo,
    pqn,
    q_actor_critic,
    q_table,
    reinforce,
)
from learner.evolution.actor import EvolutionActor
from learner.evolution.learner import EvolutionLearner
from learner.evolution.strategy import EvolutionSettings, Strategy
from learner.protocol import Algorithm
from learner.replay_learning import ReplayActor, ReplayLearner


def _searching(settings: type[EvolutionSettings], search: type[Strategy]) -> Algorithm:
    return Algorithm(settings, partial(EvolutionActor, search), partial(EvolutionLearner, search))


ALGORITHMS: dict[str, Algorithm] = {
    "q_table": Algorithm(q_table.QTableSettings, q_table.QTableActor, q_table.QTableLearner),
    "reinforce": Algorithm(
        reinforce.ReinforceSettings, reinforce.ReinforceActor, reinforce.ReinforceLearner
    ),
    "q_actor_critic": Algorithm(
        q_actor_critic.QActorCriticSettings, impala.ImpalaActor, q_actor_critic.QActorCriticLearner
    ),
    "a2c": Algorithm(a2c.A2CSettings, a3c.A3CActor, a2c.SynchronousLearner),
    "a3c": Algorithm(a3c.A3CSettings, a3c.A3CActor, a3c.A3CLearner),
    "impala": Algorithm(impala.ImpalaSettings, impala.ImpalaActor, impala.ImpalaLearner),
    "ppo": Algorithm(ppo.PPOSettings, ppo.PPOActor, ppo.PPOLearner),
    "pqn": Algorithm(pqn.PQNSettings, pqn.PQNActor, pqn.PQNLearner),
    "apex": Algorithm(apex.ApexSettings, ReplayActor, ReplayLearner),
    "dqn": Algorithm(dqn.DQNSettings, ReplayActor, ReplayLearner),
    "es": _searching(es.ESSettings, es.ESStrategy),
    "hill_climb": _searching(hill_climb.HillClimbSettings, hill_climb.HillClimbStrategy),
}


def find_algorithm(name: str) -> Algorithm:
    """One of ours, or the user's own as `module:Name`."""
    return ALGORITHMS.get(name) or plugins.find(name, "algorithm.name", Algorithm, "Algorithm")
