"""A run's metrics as TensorBoard events.

tensorboardX's SummaryWriter is not used: a full disk ends its thread, and then it blocks for good.
"""

import time
from pathlib import Path

from tensorboardX import writer
from tensorboardX.event_file_writer import EventFileWriter, EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from cluster.metrics.tracker import Snapshot
from cluster.run_folder import steps_of

# A chart gets a point each time the run has grown by this share, so a week takes 7,000.
POINT_SPACING = 1e-3
_GROUPS = {
    "rollout": ("return_mean", "length_mean", "episodes", "env_steps", "steps_in_progress"),
    "time": ("seconds",),
    "system": (
        *("actors", "actors_wanted", "actors_unplaced", "actor_restarts", "dropped_packets"),
        *("actors_idle", "nodes", "learners", "learner_restarts"),
        *("sent_bytes", "received_bytes", "gpu_memory_bytes", "checkpoint_age_seconds"),
    ),
}
_GROUP_OF = {name: group for group, names in _GROUPS.items() for name in names}


def grouped(snapshot: Snapshot) -> dict[str, float]:
    """The metrics that have a value, named GROUP/NAME, by which viewers arrange their charts."""
    if "env_steps" in snapshot:  # It is the charts' axis.
        snapshot = snapshot | {"env_steps": steps_of(snapshot)}
    return {_tag(name): float(value) for name, value in snapshot.items() if value is not None}


def _tag(name: str) -> str:
    if "/" in name:
        return name
    if name.startswith(("eval_", "replay_")):
        return name.replace("_", "/", 1)
    return f"{_GROUP_OF.get(name, 'train')}/{name}"


class TensorBoardLog:
    def __init__(self, folder: Path, resumed_at_step: int | None) -> None:
        if writer.EventFileWriter is not EventFileWriter:
            # W&B's sync_tensorboard swaps this class, and watches only the folders given to it.
            writer.EventFileWriter(str(folder)).close()
        self._writer = EventsWriter(str(folder / "events"), f".{time.time_ns()}")
        self.close = self._writer.close
        if resumed_at_step is not None:  # TensorBoard then forgets the later steps.
            restart = SessionLog(status=SessionLog.START)
            self._writer.write_event(Event(step=resumed_at_step + 1, session_log=restart))

    def write(self, snapshot: Snapshot) -> None:
        values = [Summary.Value(tag=tag, simple_value=v) for tag, v in grouped(snapshot).items()]
        step, summary = steps_of(snapshot), Summary(value=values)
        self._writer.write_event(Event(wall_time=time.time(), step=step, summary=summary))
        self._writer.flush()
