"""Users' own policies and algorithms, built from `troupe.extend`."""

from functools import partial
from typing import ClassVar

import numpy as np
import pytest
import torch
from helpers import action_outputs, lines, tiny, train
from tiny_envs import Steady
from torch import nn

import troupe
from actors.timing import actor_watch
from cluster.run_folder import RunFolder
from learner.algorithms import ALGORITHMS
from troupe import extend
from troupe.extend import FlatModule, to_transitions

PPO, ES = ALGORITHMS["ppo"], ALGORITHMS["es"]


def ours(name):
    return {"algorithm.name": f"{__name__}:{name}"}


class Reversed(extend.Policy):
    """Whatever took its action head for its outputs would choose the worst action."""

    has_value = True

    def add_heads(self):
        self.value_head = nn.Linear(self.width, 1)

    def heads(self, inputs, features, masks, want):
        return {"action": -self.action_head(features), "value": self.value_head(features)[..., 0]}

    def sample(self, outputs, rng):
        return self.actions.greedy(outputs + rng.gumbel(size=outputs.shape))


class ReversedPPOSettings(PPO.settings):
    head: ClassVar = f"{__name__}:Reversed"


class ReversedESSettings(ES.settings):
    head: ClassVar = f"{__name__}:Reversed"


ReversedPPO = extend.Algorithm(ReversedPPOSettings, PPO.actor, PPO.learner)
ReversedES = extend.Algorithm(ReversedESSettings, ES.actor, ES.learner)


@pytest.mark.parametrize(("base", "name"), [("ppo", "ReversedPPO"), ("es", "ReversedES")])
def test_actors_learner_and_evaluation_all_run_a_policys_own_heads(base, name):
    run = train("run", tiny(base, "Cue", 20_000, length=4) | ours(name), {"stop.return": 4})
    assert run.stopped_by == "stop.return"
    assert troupe.evaluate(run.path, 20).mean == 4
    assert [troupe.load_policy(run.path).act([500.0 + bit]) for bit in (0, 1)] == [0, 1]
    policy, seen = RunFolder(run.path).load_checkpoint().policy(), torch.tensor([[500.0], [501.0]])
    assert type(policy) is Reversed
    assert policy.action_head(policy.torso(policy.inputs(seen))).argmax(1).tolist() == [1, 0]


class TwoPassLearner(extend.BatchLearner):
    def backward(self, batch):
        loss, metrics = ALGORITHMS["impala"].learner.loss(self, batch)
        (0.5 * loss).backward(retain_graph=True)
        (0.5 * loss).backward()
        return metrics | {"passes": torch.tensor(2)}


TwoPass = extend.Algorithm(ALGORITHMS["impala"].settings, extend.SamplingActor, TwoPassLearner)


def test_a_learner_that_runs_its_own_backward_pass_learns_as_with_a_loss():
    settings = tiny("impala", "Cue", 200) | {"algorithm.muon_lr": 0}
    plain, own = train("plain", settings), train("own", settings | ours("TwoPass"))
    assert (own.metrics["passes"], own.metrics["updates"]) == (2, plain.metrics["updates"])
    torch.testing.assert_close(*(RunFolder(r.path).load_checkpoint().weights for r in (own, plain)))


class CriticSettings(extend.OffPolicySettings):
    head: ClassVar = "actor_critic"


class CriticLearner(extend.BatchLearner):
    """A critic learns each action's reward from the replay, and the policy climbs the critic."""

    def make_trainers(self, graphs):
        critic = self.networks["critic"] = FlatModule()
        critic.rewards = nn.Parameter(torch.zeros(self.policy.actions.size))
        critic.flatten_weights("cpu")
        trainer = extend.Trainer(critic, self.settings, self.critic_loss)
        return super().make_trainers(graphs) | {"critic": trainer}

    def make_source(self, setup):
        decode = partial(to_transitions, frame_stack=1, gamma=self.settings.gamma)
        return extend.ReplaySource(setup, self.policy, decode, self.rng)

    def learn_from(self, batch):
        return self.train(batch, "critic") | self.train(batch)

    def critic_loss(self, batch):
        taken = self.networks["critic"].rewards[batch["actions"][:, 0]]
        loss = (taken - batch["returns"]).square().mean()
        return loss, {"critic_loss": loss}

    def loss(self, batch):
        chances = action_outputs(self.policy, batch["observations"]).softmax(-1)
        return -(chances @ self.networks["critic"].rewards).mean(), {}


WithCritic = extend.Algorithm(CriticSettings, extend.ReplayActor, CriticLearner)


def test_an_off_policy_algorithm_with_two_trainers_learns_and_resumes():
    settings = tiny("dqn", "OffsetActions", 1500, length=1) | ours("WithCritic")
    del settings["algorithm.target_every"]
    first = train("run", settings, {"algorithm.lr": 0.03}).metrics
    before = RunFolder("run").load_checkpoint().learner
    # The policy's loss would push both up, if its gradient reached the critic.
    assert before["critic"]["rewards"].tolist() == pytest.approx([0, 1], abs=0.1)
    assert troupe.load_policy("run").act(np.ones(2)) == 6

    second = troupe.resume("run", {"stop.steps": first["env_steps"] + 100}).metrics
    after = RunFolder("run").load_checkpoint().learner
    assert second["replay_size"] > first["replay_size"]
    assert after["critic"]["rewards"].tolist() == pytest.approx([0, 1], abs=0.1)
    steps = [after[name]["steps"] for name in ("optimizer", "critic_optimizer")]
    assert steps == [second["updates"]] * 2 > [first["updates"]] * 2


class Searching(Steady):
    def pay(self, action):
        actor_watch.lap("search")
        return 1.0


def test_a_timer_of_any_name_reaches_the_metrics_and_outlives_a_resume():
    first = train("run", tiny("ppo", "Steady", 1000) | {"env.id": f"{__name__}:Searching"})
    troupe.resume("run", {"stop.steps": first.metrics["env_steps"] + 1})
    assert (
        lines("run", "metrics")[-1]["time/actor_search"] >= first.metrics["time/actor_search"] > 0
    )
