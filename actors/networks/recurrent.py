"""An LSTM whose state is one tensor, and clears where an episode starts."""

import torch
from torch import Tensor, nn


class LSTM(nn.Module):
    """Gives its inputs beside its outputs, so that what is in plain view needs no remembering."""

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.from_inputs = nn.Linear(inputs, 4 * size)
        self.from_hidden = nn.Linear(size, 4 * size, bias=False)

    def forward(
        self, features: Tensor, state: Tensor, first: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """`features` are T rows of B, `state` is [B, 2 * size], and `first` is [T, B]."""
        (hidden, cell), outputs = state.chunk(2, dim=1), []
        envs = state.shape[0]  # len() would fix the batch size of an exported policy.
        keep = None if first is None else ~first.reshape(-1, envs, 1)
        for t, row in enumerate(self.from_inputs(features).unflatten(0, (-1, envs)).unbind()):
            if keep is not None:
                hidden, cell = hidden * keep[t], cell * keep[t]
            gates = torch.addmm(row, hidden, self.from_hidden.weight.T)
            write, forget, show, news = gates.chunk(4, dim=1)
            # The 1 starts it out remembering (Gers et al. 2000).
            cell = (forget + 1).sigmoid() * cell + write.sigmoid() * news.tanh()
            outputs.append(hidden := show.sigmoid() * cell.tanh())
        return torch.cat([features, torch.cat(outputs)], dim=1), torch.cat([hidden, cell], dim=1)
