"""`troupe down` with a head and 100 workers, against moto and a stand-in for Google's API.

The target: no machine is left, and all deletions are in flight at once. Google's stand-in takes
0.3 s for a request and 30 s to delete a VM, and one VM is preempted midway. moto deletes at once.
"""

import sys
import tempfile
import time
from pathlib import Path

from mock_clouds import MockAws, MockGoogle, isolate, troupe

WORKERS = 100


def time_down(cloud: MockAws | MockGoogle) -> tuple[int, float]:
    began = time.monotonic()
    return troupe("down", cloud.file, "--force").exit_code, time.monotonic() - began


def meets_target(name: str, status: int, seconds: float, left: int, at_once: int, due: int) -> bool:
    print(
        f"{name}: exit status {status} after {seconds:.1f} s, {left} machines left, "
        f"{at_once} of {due} deletions in flight at once",
        flush=True,
    )
    return (status, left, at_once) == (0, 0, due)


with tempfile.TemporaryDirectory() as home:
    isolate(Path(home))
    aws, google = MockAws(), MockGoogle(request_s=0.3, deletion_s=30)
    for cloud in (aws, google):
        cloud.add("head")
        cloud.add("worker", WORKERS)
    preempted = max(google.vms)
    google.on_delete = lambda name: google.vms.pop(preempted, None)
    results = [
        meets_target("AWS", *time_down(aws), len(aws.left()), max(aws.terminations), WORKERS + 1),
        meets_target("Google", *time_down(google), len(google.vms), google.most_in_flight, WORKERS),
    ]
sys.exit(not all(results))
