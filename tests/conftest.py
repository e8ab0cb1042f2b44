import compileall
import gc
import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
# Where .ci/install-tools looks for programs, and where it puts those that it does not find
os.environ["PATH"] += f":/usr/sbin:/sbin:{Path(sys.prefix, 'tools/bin')}"
os.environ["OMP_NUM_THREADS"] = "1"  # Several tests run at once.
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
# Results must repeat exactly, so tests stay on the CPU. benchmarks/gpu_check.py covers a GPU.
os.environ["CUDA_VISIBLE_DEVICES"] = ""

# These go first, so that none of them is left to run alone at the end.
SLOW = ["cluster", "faults", "commands", "monitoring", "wheel", "lost_work", "deploy"]


def pytest_configure(config):
    gc.disable()  # Until torch's million objects are there, and can be frozen.
    if not hasattr(config, "workerinput"):
        # Where Python may write no bytecode, each of a hundred processes would compile it anew.
        for package in ("actors", "cluster", "learner", "replay_server", "troupe"):
            compileall.compile_dir(config.rootpath / package, quiet=2)


def pytest_collection_modifyitems(items):
    """The slow tests mostly wait, so they are spread among quick ones, which use that time."""
    places = {f"test_{name}": place for place, name in enumerate(SLOW)}
    slow = sorted((i for i in items if i.path.stem in places), key=lambda i: places[i.path.stem])
    items[:] = [item for item in items if item.path.stem not in places]
    gap = len(items) // (len(slow) + 1) * 3 // 4
    for number, item in enumerate(slow):
        items.insert(number * (gap + 1), item)


def pytest_collection_finish():
    gc.freeze()
    gc.enable()


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
