"""Small learners of every kind whose update is recorded as a CUDA graph. The tests use them too."""

from contextlib import ExitStack

from helpers import actor_and_learner, tiny

from cluster.pool.protocol import serve

IMAGES = {"env": "Cue", "space": "image", "length": 3}
FADING = {
    "algorithm.lr_decay_steps": 500,
    "algorithm.muon_lr": 2e-3,
    "algorithm.muon_decay_steps": 400,
}
PARTS = {"algorithm.minibatch_steps": 24, "algorithm.epochs": 1}
CASES = {
    "impala": tiny("impala", **IMAGES) | {"network.precision": "bfloat16"},
    "impala-lstm-multi": tiny("impala", "Choices") | {"network.lstm": True},
    "ppo-box": tiny("ppo", "Thirteen") | PARTS,
    "ppo-lstm-dict": tiny("ppo", "Cue", space="nested") | PARTS | {"network.lstm": True},
    "pqn-masked": tiny("pqn", "Masked") | PARTS,
    "q_actor_critic": tiny("q_actor_critic", "Cue"),
    "apex": tiny("apex", **IMAGES),
    "dqn": tiny("dqn", "Cue") | {"algorithm.optimizer": "rmsprop"},
    "sac": tiny("sac", "Aim", low=[0, None], high=[1, 3]) | {"algorithm.policy_every": 1},
    "td3": tiny("td3", "Aim", space="image")
    | {"algorithm.policy_every": 1, "network.hidden": None},
    "pets": tiny("pets", "Aim")
    | {"algorithm.horizon": 2, "algorithm.muon_lr": 0, "algorithm.muon_decay_steps": None},
    "option_critic": tiny("option_critic", "Masked"),
    "r2d2": tiny("r2d2", "Masked"),
    "rainbow": tiny("rainbow", "Masked"),
    "rainbow-atoms": tiny("rainbow", "Cue")
    | {"algorithm.value_range": [-2, 2], "algorithm.munchausen": 0},
}


def trained(settings, prepare, device="cpu"):
    """The learner after ten updates, and their metrics."""
    with ExitStack() as stack:
        actor, learner = actor_and_learner(
            FADING | settings, device, stack if "replay.store" in settings else None
        )
        prepare(learner)
        history = []
        while len(history) < 10:
            for slot, order in list(learner.orders([0])):
                learner.receive(slot, serve(actor, order.params, order.task))
            while len(history) < 10 and (metrics := learner.update()):
                history.append({k: v for k, v in metrics.items() if "replay" not in k})
        return learner, history
