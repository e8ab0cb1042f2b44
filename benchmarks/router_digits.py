"""A Router over four small CNNs, on scikit-learn's digits turned in four ways.

It is compared with one such CNN and with random routing. Cost is the arithmetic of a forward
pass, router included, and its time on a batch of 1,800.
"""

import argparse
import time
from statistics import median

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.flop_counter import FlopCounterMode

import troupe


def small_cnn():
    return nn.Sequential(
        nn.Conv2d(1, 8, 3),
        nn.ReLU(),
        nn.Conv2d(8, 4, 3, 2, 1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(36, 10),
    )


def chooser():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.ReLU(), nn.Linear(16, 4))


class Dice(nn.Module):
    def forward(self, images):
        return 100 * torch.rand(len(images), 4)


def turned(images, labels):
    return torch.cat([images.rot90(turns, (2, 3)) for turns in range(4)]), labels.repeat(4)


def accuracy(model):
    optimizer = torch.optim.Adam(model.parameters(), 1e-2, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, arguments.updates)
    for rows in torch.randint(len(labels), (arguments.updates, 128)):
        losses = cross_entropy(model(images[rows]), labels[rows], reduction="none")
        optimizer.zero_grad()
        (model.loss(losses) if isinstance(model, troupe.Router) else losses.mean()).backward()
        optimizer.step()
        schedule.step()
    return (model.eval()(test_images).argmax(1) == test_labels).float().mean().item()


@torch.no_grad()
def cost(forward):
    with FlopCounterMode(display=False) as counter:
        forward(test_images)
    started = time.process_time()
    for _ in range(50):
        forward(test_images)
    return torch.tensor([counter.get_total_flops(), time.process_time() - started])


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
parser.add_argument("--updates", type=int, default=3000)
arguments = parser.parse_args()
torch.set_num_threads(1)
digits = load_digits()
pixels, classes = (
    torch.tensor(digits.images[:, None] / 8 - 0.6).float(),
    torch.tensor(digits.target),
)
is_test = torch.arange(len(classes)) % 4 == 0
images, labels = turned(pixels[~is_test], classes[~is_test])
test_images, test_labels = turned(pixels[is_test], classes[is_test])
MODELS = {
    "one CNN": small_cnn,
    "random routing": lambda: troupe.Router(Dice(), [small_cnn() for _ in range(4)]),
    "Router": lambda: troupe.Router(chooser(), [small_cnn() for _ in range(4)], balance=0.3),
}
for name, build in MODELS.items():
    scores = []
    for seed in arguments.seeds:
        torch.manual_seed(seed)
        scores.append(accuracy(model := build()))
    print(
        f"{name}: {median(scores):.1%} ({', '.join(f'{each:.1%}' for each in scores)})", flush=True
    )
shares = cost(model) / cost(lambda batch: [expert(batch) for expert in model.experts])
print("It costs {:.0%} of the arithmetic of all four, and {:.0%} of their time.".format(*shares))
