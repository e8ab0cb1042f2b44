"""A program that clears a private Ray away if its driver is killed: `janitor.py PID FOLDER`.

Ray's servers die with the driver, but its agents then call them for another minute, and nothing
would delete the folder that holds the token.
"""

import os
import shutil
import sys
import time
from contextlib import suppress

import psutil


def watch(driver_pid: int, folder: str) -> None:
    processes: set[psutil.Process] = set()
    while os.getppid() == driver_pid:
        processes = {process for process in processes if process.is_running()}
        with suppress(psutil.Error):
            for child in psutil.Process(driver_pid).children():
                with suppress(psutil.Error):
                    if child.pid != os.getpid() and any(folder in word for word in child.cmdline()):
                        processes |= {child, *child.children(recursive=True)}
        time.sleep(1)
    for process in processes:
        with suppress(psutil.Error):
            process.kill()  # psutil makes sure that the id has not passed to another process.
    psutil.wait_procs(processes, timeout=3)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    watch(int(sys.argv[1]), sys.argv[2])
