"""`python -m troupe`."""

import sys
from pathlib import Path

from troupe.cli import main

# Python puts the working folder first, where the user's learner.py would hide ours.
if Path(sys.path[0]) == Path.cwd():
    sys.path.append(sys.path.pop(0))
main()
