"""What the benchmarks share: running the real command, and reading its run folder."""

import json
import os
import site
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import psutil

TROUPE = str(Path(sys.executable).with_name("troupe"))
os.environ["PATH"] += f":{Path(sys.prefix, 'tools/bin')}"  # Redis, if .ci/install-tools fetched it
NO_MUON = "algorithm={muon_lr: 0, muon_decay_steps: null}"
PEERS = {
    "evotorch": "evotorch==0.6.1",
    # Its other requirements need a compiler, and BC uses none of them.
    "imitation": "--no-deps imitation==1.0.1 stable-baselines3==2.2.1 gymnasium~=0.29 pandas tqdm",
    "mctx": "mctx==0.0.71 pgx==2.6.0",
    # RLlib itself comes with Ray.
    "rllib": "dm-tree lz4 opencv-python-headless ormsgpack pandas pyarrow",
    "sample_factory": "sample-factory==2.1.1 envpool==0.8.4 shimmy==0.2.1",
    "sb3": "stable-baselines3==2.9.* highway-env",
    "sbx": "sbx-rl",
}


@dataclass
class Result:
    folder: Path
    metrics: list[dict[str, Any]] = field(default_factory=list)
    wall_s: float = 0.0  # From before the command starts until it has exited
    memory_gb: list[float] = field(default_factory=list)

    def read_metrics(self) -> list[dict[str, Any]]:
        text = (self.folder / "metrics.jsonl").read_text()
        self.metrics = [json.loads(line) for line in text.splitlines()]
        return self.metrics

    def rate(self, key: str, warm_up_s: float = 4.0) -> float:
        """Growth of a counter per second, between changes of it, once all actors are at work."""
        most = max(line["actors"] for line in self.metrics)
        start = next(line["seconds"] for line in self.metrics if line["actors"] == most)
        lines = [
            line
            for before, line in pairwise(self.metrics[:-2])
            if line["seconds"] >= start + warm_up_s and line[key] != before[key]
        ]
        return (lines[-1][key] - lines[0][key]) / (lines[-1]["seconds"] - lines[0]["seconds"])

    def actor_shares(self) -> str:
        spent = {k: v for k, v in self.metrics[-1].items() if k.startswith("time/actor_") and v}
        return ", ".join(f"{k[11:]} {v / sum(spent.values()):.0%}" for k, v in spent.items())

    def evaluate(self, episodes: int) -> dict[str, Any]:
        words = [TROUPE, "eval", self.folder, "--episodes", str(episodes), "--seed", "7", "--json"]
        return json.loads(subprocess.run(words, check=True, capture_output=True).stdout)


def spread(values: list[float], style: str = ",.0f") -> str:
    return f"{median(values):{style}} ({min(values):{style}} to {max(values):{style}})"


def _memory_gb(process: psutil.Process) -> float:
    """The proportional set size of the whole process tree."""
    total = 0
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.Error):
            total += member.memory_full_info().pss
    return total / 1e9


@contextmanager
def train(*words: str, memory_every_s: float | None = None) -> Iterator[Result]:
    """Run `troupe train` to its end, into a folder that lasts as long as the block."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as output:
        result, started = Result(Path(scratch, "run")), time.monotonic()
        command = [TROUPE, "train", *words, f"out={result.folder}"]
        process = subprocess.Popen(command, stdout=output, stderr=output)
        while process.returncode is None:
            try:
                process.wait(memory_every_s)
            except subprocess.TimeoutExpired:
                result.memory_gb.append(_memory_gb(psutil.Process(process.pid)))
        result.wall_s = time.monotonic() - started
        if process.returncode:
            output.seek(0)
            sys.exit(output.read())
        result.read_metrics()
        yield result


def peer_python(name: str) -> Path:
    """A Python that has a peer, in an environment of its own that borrows our packages."""
    folder = Path(tempfile.gettempdir(), f"troupe-peer-{name}")
    python = folder / "bin" / "python"
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        (packages,) = folder.glob("lib/*/site-packages")
        (packages / "troupe.pth").write_text(site.getsitepackages()[0])
        subprocess.run(
            [python, "-m", "pip", "install", "--quiet", *PEERS[name].split()], check=True
        )
        (folder / "installed").touch()
    return python


def peer_rates(python: Path, code: str, *arguments: object) -> list[float]:
    """Run a peer's script, which prints each of its rates on a line of its own."""
    words = [python, "-c", code, *map(str, arguments)]
    lines = subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    return [float(line) for line in lines if line.replace(".", "").isdigit()]


def peer_rate(python: Path, code: str, *arguments: object) -> float:
    return peer_rates(python, code, *arguments)[-1]
