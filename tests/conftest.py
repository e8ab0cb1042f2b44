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


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
