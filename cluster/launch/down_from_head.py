"""Ending a cluster from its own head, for `--down-when-done`."""

import json
from pathlib import Path

from cluster.launch.provider import machines, terminate

if __name__ == "__main__":
    config = json.loads(Path("~/ray_bootstrap_config.yaml").expanduser().read_bytes())
    try:  # This process ends with the head, so the workers go first.
        terminate(config, spared=[each.id for each in machines(config) if each.is_head])
    finally:
        terminate(config)
