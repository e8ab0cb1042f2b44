"""An LSTM, and the state that it carries from step to step."""

import torch
from torch import Tensor, nn


class Memory:
    """The state [B, size] of B env copies. Running a policy with it moves it on.

    With `valid` [T, B], the policy's inputs are T rows of B. State clears after a row whose step
    only reset the env, so an episode's final observation is still seen with all that led to it.
    """

    def __init__(self, state: Tensor, valid: Tensor | None = None) -> None:
        self.state, self.valid = state, valid

    def peek(self) -> Memory:
        """A copy for one step, whose use leaves this one as it is."""
        return Memory(self.state)


class LSTM(nn.Module):
    """Gives its inputs beside its outputs, so that what is in plain view needs no remembering."""

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.from_inputs = nn.Linear(inputs, 4 * size)
        self.from_hidden = nn.Linear(size, 4 * size, bias=False)

    def forward(self, features: Tensor, memory: Memory) -> Tensor:
        rows = 1 if memory.valid is None else len(memory.valid)
        (hidden, cell), outputs = memory.state.chunk(2, dim=1), []
        for t, row in enumerate(self.from_inputs(features).unflatten(0, (rows, -1)).unbind()):
            gates = torch.addmm(row, hidden, self.from_hidden.weight.T)
            write, forget, show, news = gates.chunk(4, dim=1)
            # The 1 starts it out remembering (Gers et al. 2000).
            cell = (forget + 1).sigmoid() * cell + write.sigmoid() * news.tanh()
            outputs.append(hidden := show.sigmoid() * cell.tanh())
            if memory.valid is not None:
                hidden, cell = hidden * memory.valid[t, :, None], cell * memory.valid[t, :, None]
        memory.state = torch.cat([hidden, cell], dim=1)
        return torch.cat([features, torch.cat(outputs)], dim=1)
