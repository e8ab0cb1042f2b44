"""A policy as one ONNX file, with the encoding of observations and actions inside it."""

import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from actors.agent import Mode
from actors.errors import InputError, RunError
from actors.files import replacing, require_extra
from actors.policies.actor_critic import ActorCriticPolicy
from actors.policies.base import Heads, Policy
from actors.policies.continuous import DeterministicPolicy, SquashedGaussianPolicy
from actors.policies.q import QPolicy
from actors.spaces.actions import FORBIDDEN, ActionCodec
from actors.spaces.observations import MASK_KEY, Part


def _flatten(part: Part, values: Tensor) -> Tensor:
    if part.description["kind"] == "choices":
        axes, options = part.options
        return (values.reshape(-1, int(axes[-1]) + 1)[:, axes] == torch.tensor(options)).float()
    values = values.float()
    return (values.movedim(-1, -3) if part.has_channels_last else values).reshape(-1, part.size)


def _points(actions: ActionCodec, outputs: Tensor) -> Tensor:
    """Continuous actions in the env's units, not yet clipped."""
    offsets = outputs.reshape(-1, *actions.low.shape).double()
    return torch.tensor(actions.centre) + torch.tensor(actions.radius) * offsets


def _decode(actions: ActionCodec, outputs: Tensor) -> Tensor:
    dtype = torch.from_numpy(np.zeros(1, actions.dtype)).dtype
    if actions.is_discrete:
        choices = actions.by_axis(outputs).argmax(-1)
        choices = torch.tensor(actions.combinations)[choices] if actions.is_joint else choices
        return (choices.reshape(-1, *actions.starts.shape) + torch.tensor(actions.starts)).to(dtype)
    low, high = torch.tensor(actions.low), torch.tensor(actions.high)
    points = _points(actions, outputs)
    points = points if dtype.is_floating_point else points.round()
    return points.maximum(low.double()).minimum(high.double()).to(dtype)


def _with_noise(policy: Policy, outputs: Tensor) -> Tensor:
    """Outputs whose greedy action is a sample, as in the policy's `sample`."""
    if isinstance(policy, SquashedGaussianPolicy):
        means, log_stds = policy.gaussian(outputs)
        return means + torch.randn_like(means) * log_stds.exp()
    if policy.actions.is_discrete:
        return outputs - (-torch.rand_like(outputs).clamp(1e-20, 1 - 1e-7).log()).log()
    return outputs + torch.randn_like(outputs) * policy.get_parameter("log_std").exp()


def _estimates(policy: Policy, heads: Heads) -> dict[str, Tensor]:
    """The outputs beside the action, in the env's units."""
    actions, outputs, unit = policy.actions, heads["action"], policy.reward_scale.unit
    found = {}
    if isinstance(policy, QPolicy):
        found["q_values"] = torch.where(outputs > FORBIDDEN / 2, outputs * unit, -torch.inf)
    elif policy.is_stochastic and actions.is_discrete:
        found["probs"] = actions.by_axis(outputs).softmax(-1)
    elif isinstance(policy, ActorCriticPolicy):
        found["mean"] = mean = _points(actions, outputs).float()
        std = policy.log_std.exp().reshape(actions.low.shape) * torch.tensor(actions.radius)
        found["std"] = std.float().expand_as(mean)
    elif isinstance(policy, SquashedGaussianPolicy):
        means, log_stds = (
            each.reshape(-1, *actions.low.shape) for each in policy.gaussian(outputs)
        )
        found |= {"mean": means, "std": log_stds.exp()}
    return found | ({"value": heads["value"] * unit} if policy.has_value else {})


class _Deployed(nn.Module):
    """`TrainedPolicy.act` on a batch, in operations that can be traced."""

    def __init__(self, policy: Policy, mode: Mode) -> None:
        super().__init__()
        self._samples = mode == "sampled" and type(policy).sample is not Policy.sample
        known = ActorCriticPolicy.sample, SquashedGaussianPolicy.sample
        if self._samples and type(policy).sample not in known:
            raise InputError(
                f"{policy.spec.head} samples with NumPy code of its own, which cannot be exported. "
                "Export it in greedy mode."
            )
        self.policy, codec = policy, policy.observations
        within = sum(part.size for part in codec.parts if part.path[:1] == (MASK_KEY,))
        self._depth = within // policy.actions.mask_size if policy.spec.masked else 0
        self.examples: dict[str, Tensor] = {}  # A batch of two for each input, in order
        for part in codec.parts:
            leaf = part.description
            count = len(leaf.get("sizes", ()))
            shape: Any = leaf.get("shape", leaf.get("axes", [count] if count > 1 else []))
            example = np.zeros((2, *shape), leaf.get("dtype", "int64"))
            self.examples[".".join(map(str, ["obs", *part.path]))] = torch.from_numpy(example)
        if policy.spec.masked and not codec.holds_mask:
            self.examples["mask"] = torch.ones(2, policy.actions.mask_size, dtype=torch.bool)
        if policy.state_size:
            self.examples["state"] = torch.zeros(2, policy.state_size)

    def forward(self, given: list[Tensor]) -> dict[str, Tensor]:
        policy, codec, actions = self.policy, self.policy.observations, self.policy.actions
        named, masks = dict(zip(self.examples, given, strict=True)), None
        flat = [_flatten(part, values) for part, values in zip(codec.parts, given, strict=False)]
        if policy.spec.masked:
            pieces = [
                values[:, -part.size // self._depth :]  # Of a stack of masks, the last counts.
                for part, values in zip(codec.parts, flat, strict=True)
                if part.path[:1] == (MASK_KEY,)
            ]
            masks = torch.cat(pieces or [named["mask"]], 1)
            masks = (masks != 0).float()
            masks = masks[:, actions.mask_entries].amin(-1) if actions.is_joint else masks
        inputs = torch.cat(flat, 1).unflatten(1, codec.shape)
        heads, state = policy.from_inputs(inputs, masks, named.get("state"))
        outputs = _with_noise(policy, heads["action"]) if self._samples else heads["action"]
        outputs = policy.best(outputs) if isinstance(policy, DeterministicPolicy) else outputs
        carried = {} if state is None else {"next_state": state}
        return {"action": _decode(actions, outputs)} | carried | _estimates(policy, heads)


def export_policy(policy: Policy, file: Path, mode: Mode = "greedy") -> None:
    if not policy.is_one_pass:
        raise InputError(
            "This policy plans each action by a search, so it cannot be exported as one forward "
            + (
                "pass. Use troupe.load_player."
                if policy.spec.game
                else "pass. Use troupe.load_policy; or clone it by bc or dagger, and export that."
            )
        )
    require_extra("export", "onnx", "onnxscript")
    for weight in nn.ModuleList([policy]).requires_grad_(False).parameters():  # Its critics' too
        weight.data = weight.data.clone(memory_format=torch.contiguous_format)  # Apart from `flat`
    model, batch = _Deployed(policy, mode).eval(), torch.export.Dim("batch")
    examples = list(model.examples.values())
    with torch.random.fork_rng(devices=[]):
        output_names = list(model(examples))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with replacing(file, (".onnx",)) as partial, warnings.catch_warnings(action="ignore"):
        try:
            torch.onnx.export(
                model,
                (examples,),
                partial,
                input_names=list(model.examples),
                output_names=output_names,
                dynamic_shapes=([{0: batch}] * len(model.examples),),
                external_data=False,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise RunError(
                f"{policy.spec.network} cannot be exported: {error.__cause__ or error}"
            ) from error
