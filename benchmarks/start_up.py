"""How long `troupe --help` takes, beside a Python that does nothing."""

import subprocess
import sys
import timeit
from functools import partial
from statistics import median

from harness import TROUPE

for label, words in {
    "troupe --help": [TROUPE, "--help"],
    "python": [sys.executable, "-c", ""],
}.items():
    run = partial(subprocess.run, words, check=True, capture_output=True)
    print(f"{label}: {median(timeit.repeat(run, number=1, repeat=15)):.3f} s")
