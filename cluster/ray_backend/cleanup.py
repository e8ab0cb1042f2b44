"""A program that clears a private Ray away if its driver is killed: `cleanup.py PID FOLDER`.

Ray's servers die with the driver, but its agents then call them for another minute, and nothing
would delete the folder that holds the token.
"""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

import psutil

_START_UP_S, _LATER_SCAN_S = 20, 30


def _ray_processes(driver_pid: int, folder: str) -> Iterator[psutil.Process]:
    with suppress(psutil.Error):
        for child in psutil.Process(driver_pid).children():
            with suppress(psutil.Error):
                if child.pid != os.getpid() and any(folder in word for word in child.cmdline()):
                    yield from (child, *child.children(recursive=True))


def watch(driver_pid: int, folder: str) -> None:
    processes: set[psutil.Process] = set()
    seconds = 0
    while os.getppid() == driver_pid:
        # The agents appear as Ray starts, and a scan every second would cost 2% of a core.
        if seconds < _START_UP_S or seconds % _LATER_SCAN_S == 0:
            processes = {process for process in processes if process.is_running()}
            processes.update(_ray_processes(driver_pid, folder))
        time.sleep(1)
        seconds += 1
    for process in processes:
        with suppress(psutil.Error):
            process.kill()  # psutil makes sure that the id has not passed to another process.
    psutil.wait_procs(processes, timeout=3)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    watch(int(sys.argv[1]), sys.argv[2])
