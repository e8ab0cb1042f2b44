"""Filming one episode."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from actors.agent import Mode
from actors.envs.petting_zoo import PettingZooEnvs
from actors.envs.source import EnvSource
from actors.errors import InputError
from actors.evaluation.recording import steps_of
from actors.evaluation.trained_policy import TrainedPolicy
from actors.files import replacing, require_extra
from actors.policies.base import Policy
from actors.rollouts.lineups import begin_leavers, choose, policy_lineup

# A GIF is put together in memory, and viewers slow down any that is faster than 50 a second.
MAX_GIF_FRAMES, _MAX_GIF_FPS = 2000, 50


def _steps_of_agents(policy: Policy, mode: Mode, source: EnvSource, seed: int) -> Iterator[None]:
    """Every agent follows its own policy, also where the run is scored against opponents."""
    envs, ids = PettingZooEnvs(replace(source, spare=source.spare[:]), 1), np.arange(1)
    players, of_seat = policy_lineup(policy, envs, mode, np.random.default_rng(seed))
    envs.reset(ids, np.array([seed]))
    yield
    for length in range(source.max_length):
        list(choose(envs, players, of_seat[None], np.array([length])))
        begin_leavers(players, of_seat[None], ids, step := envs.step(ids))
        if step.is_over[0]:  # Some envs cannot be drawn once their agents have left.
            return
        yield


def _frames(policy: Policy, mode: Mode, source: EnvSource, seed: int) -> Iterator[NDArray]:
    env = source.spare[0]
    if source.seats:
        steps: Iterator[object] = _steps_of_agents(policy, mode, source, seed)
    else:
        steps = steps_of(TrainedPolicy(policy, mode), env, source, seed)
    for _ in steps:
        frame: object = env.render()
        if not isinstance(frame, np.ndarray) or frame.ndim != 3 or frame.shape[2] not in (3, 4):
            raise InputError(
                f"{source.settings.id} renders no picture. Let it take render_mode='rgb_array', "
                "and return an array [height, width, 3] from render()."
            )
        yield np.array(frame[..., :3], np.uint8)


def _write_gif(frames: Iterator[NDArray], fps: float, file: Path) -> None:
    from PIL import Image

    stride = int(np.ceil(fps / _MAX_GIF_FPS))
    pictures = map(Image.fromarray, itertools.islice(frames, 0, stride * MAX_GIF_FRAMES, stride))
    duration_ms = round(100 * stride / fps) * 10
    next(pictures).save(file, save_all=True, append_images=pictures, duration=duration_ms, loop=0)


def _write_mp4(frames: Iterator[NDArray], fps: float, file: Path) -> None:
    require_extra("video", "av")
    import av

    first = next(frames)
    with av.open(file, "w") as container:
        stream = container.add_stream("h264", Fraction(fps).limit_denominator(1000))
        # The one format that all players show needs even sides.
        stream.cctx.height, stream.cctx.width = (side + side % 2 for side in first.shape[:2])
        stream.cctx.pix_fmt = "yuv420p"
        for frame in itertools.chain([first], frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())


def record(policy: Policy, mode: Mode, source: EnvSource, seed: int, file: Path) -> None:
    """In the source's spare env."""
    atari, env = source.settings.atari, source.spare[0]
    with replacing(file, (".mp4", ".gif")) as partial:
        fps = 60 / atari.frame_skip if atari else env.metadata.get("render_fps") or 30
        write = _write_gif if partial.suffix == ".gif" else _write_mp4
        try:
            write(_frames(policy, mode, source, seed), fps, partial)
        except gym.error.DependencyNotInstalled as error:
            raise InputError(f"{source.settings.id} cannot be drawn: {error}") from error
        except NotImplementedError as error:
            raise InputError(f"{source.settings.id} has no render(). Give it one.") from error
