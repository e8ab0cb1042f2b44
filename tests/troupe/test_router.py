"""A Router's gradient, and that only the chosen networks run."""

import pytest
import torch
from torch import nn

import troupe


class Constant(nn.Module):
    def __init__(self, values):
        super().__init__()
        self.values, self.rows = nn.Parameter(torch.tensor(values)), 0

    def forward(self, inputs):
        self.rows += len(inputs)
        return self.values.expand(len(inputs), -1)


@pytest.mark.parametrize(
    ("batch", "rounds", "offset"), [(200_000, 1, 100.0), (2, 4000, 0.0), (1, 4000, 0.0)]
)
def test_the_mean_gradient_is_that_of_the_expected_reward(batch, rounds, offset):
    torch.manual_seed(0)
    logits = Constant(torch.tensor([0.2, 0.1, 0.7]).log().tolist())
    model = troupe.Router(logits, [Constant([reward + offset]) for reward in (1.0, 0.0, 0.0)])
    for _ in range(rounds):
        model.loss(-model(torch.zeros(batch, 1))[:, 0]).backward()
    assert (-logits.values.grad / rounds).tolist() == pytest.approx([0.16, -0.02, -0.14], abs=0.015)
    assert sum(expert.rows for expert in model.experts) == batch * rounds


def test_it_learns_to_send_each_input_to_the_expert_that_suits_it():
    torch.manual_seed(0)
    model = troupe.Router(nn.Linear(1, 2), [nn.Linear(1, 1) for _ in range(2)], balance=0.1)
    optimizer, inputs = (
        torch.optim.Adam(model.parameters(), 0.05),
        torch.linspace(-1, 1, 200)[:, None],
    )
    for _ in range(300):
        losses = (model(inputs) - inputs.abs()).square()[:, 0]
        loss = model.loss(losses)
        assert loss == losses.mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert (model.eval()(inputs) - inputs.abs()).abs().mean() < 0.03
    assert model.choices[0] != model.choices[-1]


def test_misuse_is_named():
    model = troupe.Router(nn.Linear(1, 2), [nn.Identity()] * 2)
    with pytest.raises(ValueError, match="one loss for each input"):
        model.loss(model(torch.ones(3, 1)).mean())
    with pytest.raises(ValueError, match=r"should give \[3, 3\]"):
        troupe.Router(nn.Linear(1, 2), [nn.Identity()] * 3)(torch.ones(3, 1))
