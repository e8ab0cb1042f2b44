"""Atari through ALE's C++ vector env."""

from ale_py.vector_env import AtariVectorEnv
from gymnasium.envs.registration import EnvSpec

from actors.settings import AtariSettings


def is_atari(spec: EnvSpec) -> bool:
    return spec.entry_point == "ale_py.env:AtariEnv"


def make_atari(
    game: str, protocol: AtariSettings, count: int, threads: int, as_on_screen: bool = False
) -> AtariVectorEnv:
    return AtariVectorEnv(
        game,
        count,
        num_threads=min(threads, count),
        img_height=210 if as_on_screen else protocol.frame_size,
        img_width=160 if as_on_screen else protocol.frame_size,
        grayscale=not as_on_screen,
        frameskip=protocol.frame_skip,
        maxpool=protocol.frame_skip > 1,
        stack_num=protocol.frame_stack,
        repeat_action_probability=float(protocol.sticky_actions),
        noop_max=protocol.noop_max,
        use_fire_reset=protocol.fire_on_reset,
        full_action_space=protocol.full_action_space,
        max_num_frames_per_episode=protocol.max_frames,
        # ALE would hide the raw score and restart the game on a lost life, so troupe does both.
        reward_clipping=False,
        episodic_life=False,
        life_loss_info=False,
    )
