"""Networks and factories as users write them."""

import torch
from tiny_envs import Cue
from torch import nn


class Wide(nn.Module):
    """It has random constants, a lone number, dropout, and a `view` of a convolution."""

    def __init__(self, shape, width=16):
        super().__init__()
        self.convolution, self.dense = nn.Conv2d(shape[0], 4, 4, 4), nn.LazyLinear(width)
        self.gain, self.dropout = nn.Parameter(torch.tensor(1.0)), nn.Dropout(0.5)
        self.register_buffer("shift", torch.randn(width))
        self.undeclared = torch.randn(width)

    def forward(self, x):
        x = self.dense(self.convolution(x).relu().view(x.shape[0], -1))
        return self.dropout(torch.tanh(self.gain * x + 0.1 * (self.shift + self.undeclared)))


class Normed(nn.BatchNorm1d):
    def __init__(self, shape):
        super().__init__(shape[0])


class TwoHeaded(nn.Identity):
    def forward(self, x):
        return x, x


class Pendulum(Cue):
    """Named like one of Gymnasium's."""


def make_cue(space="far"):
    return Cue(space)


class WithGRU(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.gru = nn.GRU(1, 8, num_layers=2, dropout=0.5, batch_first=True)

    def forward(self, x):
        return self.gru(x[..., None])[0][:, -1]
