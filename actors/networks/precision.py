"""Choosing the number format in which a network's torso computes."""

from collections.abc import Callable

import torch
from torch import Tensor

from actors.networks.torsos import min_side
from actors.settings import Precision


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    offered = torch.cpu.get_capabilities()
    return bool(offered.get("avx512_bf16") or offered.get("amx_bf16"))


def torso_dtype(
    precision: Precision, network: str, device: torch.device, is_wide_mlp: bool = False
) -> torch.dtype:
    """`auto` lowers our convolutional networks, and on a CPU an mlp whose products are its cost."""
    if precision == "auto":
        gains = min_side(network) is not None or (is_wide_mlp and device.type == "cpu")
        is_lowered = gains and has_fast_bfloat16(device)
    else:
        is_lowered = precision == "bfloat16"
    return torch.bfloat16 if is_lowered else torch.float32


def reusing_lowered_weights() -> torch.autocast:
    """Within it each weight is rounded once, not in every pass. So none may change meanwhile."""
    # Autocast keeps what it has cast until the outermost of its blocks ends, though not in
    # inference mode.
    return torch.autocast("cpu", enabled=False)


def computed_in(dtype: torch.dtype, layers: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """The result is float32, whatever the layers compute in."""
    if dtype == torch.float32:
        return layers(inputs)
    with torch.autocast(inputs.device.type, dtype):
        return layers(inputs).float()
