"""IMPALA's learner alone, on `nature`, fed from host memory, beside a plain PyTorch loop.

It needs neither Ray nor Redis, and takes a GPU where there is one. The learner does all that it
does in a run: it joins and stacks the packets, updates, reads its metrics and publishes weights.
"""

import argparse
import math
from itertools import cycle

import torch
from harness import NO_MUON
from limits import seconds_per_call, setup_of
from torch import nn

from actors.process import compute_threads
from actors.seeds import stream
from cluster.pool.protocol import serve
from learner.algorithms.impala import ImpalaLearner
from learner.base.actor import UnrollActor
from learner.batches import to_batch
from learner.protocol import ActorContext

ENVS, UNROLL, GAMMA, WARM_UP_UPDATES = 16, 20, 0.99, 5


def ours(learner, packets, actors):
    def update():
        while learner.update() is None:
            for actor, _ in list(learner.orders(range(actors))):
                learner.receive(actor, next(packets))

    return update


def plain(batch, actions, device):
    """As one would first write it: whole stacks in float32, a loop over time, a loss to log."""
    network = nn.Sequential(
        *(nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU()),
        *(nn.Conv2d(64, 64, 3, 1), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(3136, 512), nn.ReLU(), nn.Linear(512, actions + 1)),
    ).to(device)
    optimizer = torch.optim.Adam(network.parameters(), 1e-4)
    batch = {name: tensor.contiguous() for name, tensor in batch.items()}

    def update():
        on = {name: tensor.to(device) for name, tensor in batch.items()}
        outputs = network(on["observations"].flatten(0, 1) / 255).unflatten(0, (UNROLL + 1, -1))
        choice, values = (
            torch.distributions.Categorical(logits=outputs[:-1, :, 1:]),
            outputs[..., 0],
        )
        log_probs, discounts = choice.log_prob(on["actions"]), GAMMA * ~on["terminated"]
        with torch.no_grad():
            ratios = (log_probs - on["log_probs"]).exp().clamp(max=1)
            errors = ratios * (on["rewards"] + discounts * values[1:] - values[:-1])
            for t in reversed(range(UNROLL - 1)):
                errors[t] += discounts[t] * ratios[t] * errors[t + 1]
            targets = values[:-1] + errors
        critic = 0.25 * (values[:-1] - targets).square()
        loss = (critic - log_probs * errors - 0.01 * choice.entropy()).mean()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 0.5)
        optimizer.step()
        return loss.item()

    return update


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("overrides", nargs="*", help="key=value, such as learner.cuda_graphs=false")
parser.add_argument("--batches", type=int, nargs="+", default=[640, 2560], help="multiples of 320")
parser.add_argument("--threads", type=int, default=1)
parser.add_argument("--seconds", type=float, default=5)
arguments = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
words = [
    "pong-impala",
    f"actors.envs={ENVS}",
    f"algorithm.unroll={UNROLL}",
    NO_MUON,
]
words += ["cluster.address=serial", *arguments.overrides]
with compute_threads(arguments.threads):
    setup = setup_of(*words)
    actor = UnrollActor(setup, ActorContext(stream(0), 1, lambda: None))
    packets = cycle([serve(actor, None, 0) for _ in range(8)])
    for steps in arguments.batches:
        learner = ImpalaLearner(setup_of(*words, f"algorithm.batch_steps={steps}"), device)
        parts = [next(packets).payload.arrays for _ in range(math.ceil(steps / (ENVS * UNROLL)))]
        batch, rates = to_batch(parts, torch.device("cpu")), []
        for update in (
            ours(learner, packets, len(parts)),
            plain(batch, actor.policy.actions.size, device),
        ):
            for _ in range(WARM_UP_UPDATES):
                update()
            # The host is never more than one update ahead of a GPU, so the clock is fair.
            rates.append(batch["valid"].numel() / seconds_per_call(update, arguments.seconds))
        print(
            f"{device}, batches of {steps}: {rates[0]:,.0f} steps a second; "
            f"a plain loop {rates[1]:,.0f}; {rates[0] / rates[1]:.1f}x",
            flush=True,
        )
