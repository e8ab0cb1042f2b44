"""The algorithms, by the name that an experiment gives."""

from learner.algorithms import a3c, impala, ppo, pqn
from learner.protocol import Algorithm

ALGORITHMS: dict[str, Algorithm] = {
    "a3c": Algorithm(a3c.A3CSettings, a3c.A3CActor, a3c.A3CLearner),
    "impala": Algorithm(impala.ImpalaSettings, impala.ImpalaActor, impala.ImpalaLearner),
    "ppo": Algorithm(ppo.PPOSettings, ppo.PPOActor, ppo.PPOLearner),
    "pqn": Algorithm(pqn.PQNSettings, pqn.PQNActor, pqn.PQNLearner),
}
