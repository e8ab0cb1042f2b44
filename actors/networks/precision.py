"""Choosing the number format in which a network's torso computes."""

import torch

from actors.networks.torsos import min_side
from actors.settings import Precision


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    offered = torch.cpu.get_capabilities()
    return bool(offered.get("avx512_bf16") or offered.get("amx_bf16"))


def torso_dtype(precision: Precision, network: str, device: torch.device) -> torch.dtype:
    """`auto` lowers only our convolutional networks: 8 bits suit pixels, but not every input."""
    if precision == "auto":
        is_lowered = min_side(network) is not None and has_fast_bfloat16(device)
    else:
        is_lowered = precision == "bfloat16"
    return torch.bfloat16 if is_lowered else torch.float32


def reusing_lowered_weights() -> torch.autocast:
    """Within it each weight is rounded once, not in every pass. So none may change meanwhile."""
    # Autocast keeps what it has cast until the outermost of its blocks ends, though not in
    # inference mode.
    return torch.autocast("cpu", enabled=False)
