"""The only code that knows what older checkpoints looked like."""

import uuid
from typing import Any


def migrate(state: dict[str, Any], version: int) -> dict[str, Any]:
    """A checkpoint's contents, as the current format has them."""
    run = state["run"]
    config = run["config"]
    if version < 2:  # Before replay buffers, masks, wrappers and clusters
        counters = dict.fromkeys(("dropped_packets", "sent_bytes", "received_bytes"), 0)
        run |= {"id": uuid.uuid4().hex, "replay": None, "tally": run["tally"] | counters}
        run["tally"]["times"] = {}
        config["env"] |= {"wrappers": [], "frame_stack": 1, "action_mask": False}
    if version < 3:
        # An image's channels lay along the shorter of its end axes, and policies acted greedily.
        state["spec"]["image_channels"] = config["network"]["image_channels"] = "shorter"
        config["eval"], run["mode"] = {"env": {"kwargs": {}, "wrappers": None}}, "greedy"
        if "tally" in run:  # The best policy has none.
            run["env_steps"] = run["tally"]["env_steps"]
            run["tally"] |= {"evaluation": None, "confirmed": None, "confirmations": 0}
            run["tally"]["mode"] = "greedy"
            run |= {"env_attributes": "{}", "weights_in_training": None}
    return state
