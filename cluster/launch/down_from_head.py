"""Ending a cluster from its own head, for `--down-when-done`."""

import json
from pathlib import Path

from cluster.launch.provider import terminate

if __name__ == "__main__":
    terminate(json.loads(Path("~/ray_bootstrap_config.yaml").expanduser().read_bytes()))
