"""Building the user's envs."""

import platform
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv

from actors import plugins
from actors.arguments import to_pass
from actors.envs import envpool_backend
from actors.envs.atari import is_atari, make_atari
from actors.envs.attributes import EnvAttributes
from actors.envs.boundary import Boundary, Copying
from actors.envs.lookup import PORT_TO_GYMNASIUM, Factory, is_factory, is_pettingzoo, locate
from actors.envs.seats import Seats
from actors.envs.single import SingleEnv
from actors.envs.watch import EnvWatch
from actors.errors import InputError
from actors.games.catalogue import rules_of
from actors.games.facts import GameFacts
from actors.games.game import Rules, is_game
from actors.settings import AtariSettings, EnvSettings, WrapperSettings

_DEFAULT_MAX_LENGTH = 10_000
_EXTRAS = {"gymnasium.envs.mujoco": "mujoco", "gymnasium.envs.box2d": "box2d"}


@dataclass(frozen=True)
class EnvSource:
    """Builds one env. It carries the registration, so an actor needs no registry of its own."""

    settings: EnvSettings
    registration: EnvSpec | None  # None if only the actors' machines can look it up
    watch: EnvWatch
    max_length: int = _DEFAULT_MAX_LENGTH  # Where episodes that are played out are cut
    first_index: int = 0  # Of the envs that it builds, among all of the run's
    # The env whose spaces were read, for a simulator that starts only once in a process
    spare: list[gym.Env] = field(default_factory=list)
    attributes: EnvAttributes = field(default_factory=EnvAttributes)
    game: GameFacts | None = None
    seats: Seats | None = None  # Of a game, or of an env with several agents
    opponents: tuple[str, ...] = ()  # Whom a run that plays itself is scored against

    @property
    def spec(self) -> EnvSpec:
        return self.registration or locate(self.settings)

    @property
    def is_wrapped(self) -> bool:
        return bool(self.settings.wrappers) or self.settings.frame_stack > 1

    @property
    def frame_stack(self) -> int:
        """How many channels of an observation are the latest frames, zero-padded at a reset."""
        atari = self.settings.atari
        return atari.frame_stack if atari and not self.is_wrapped else 1

    def starting_at(self, first_index: int) -> EnvSource:
        return replace(self, first_index=first_index)

    def time_limit(self, built: gym.Env) -> int | None:
        """The most steps that an episode of this env can last, if that is known."""
        atari, limits = self.settings.atari, [self.settings.kwargs.get("max_episode_steps")]
        if atari:
            return -(-atari.max_frames // atari.frame_skip)
        while isinstance(built, gym.Wrapper):
            if isinstance(built, gym.wrappers.TimeLimit):
                limits.append(built._max_episode_steps)
            built = built.env
        if self.settings.backend == "envpool":
            limits.append(self.spec.max_episode_steps)
        return min((n for n in limits if isinstance(n, int) and n > 0), default=None)

    def game_factory(self) -> Callable[[], Any]:
        factory: Any = self.spec.entry_point
        return partial(factory, **_for_factory(factory, self._kwargs(0))[0])

    def rules(self) -> Rules:
        assert self.game
        return rules_of(self.settings.id, self.game_factory(), self.game)

    def single(self, index: int = 0, render: bool = False) -> Any:
        """One Gymnasium env, within the boundary. A game or a PettingZoo env comes as it is."""
        if self.spare and not index:
            return self.spare.pop()
        settings, env = self.settings, self._unwrapped(self.first_index + index, render)
        if not isinstance(env, gym.Env):
            return env if is_game(env) else self.attributes.adopt(env)
        if id(env.unwrapped) in self.watch.open_envs:
            raise InputError(
                f"The env factory {settings.id} returned the same env twice, and troupe needs "
                "several. Build a new one on each call, as in lambda: MyEnv()."
            )
        with ExitStack() as on_failure:
            on_failure.callback(env.close)
            for wrapper in settings.wrappers:
                env = _wrap(Copying(env), wrapper)
            env = Boundary(env, self.watch)
            if settings.frame_stack > 1:
                env = gym.wrappers.FrameStackObservation(env, settings.frame_stack)
            self.attributes.adopt(env)
            on_failure.pop_all()
        return env

    def _kwargs(self, index: int) -> dict[str, Any]:
        key = self.settings.index_kwarg
        return to_pass(self.settings.kwargs, "env.kwargs") | ({key: index} if key else {})

    def _unwrapped(self, index: int, render: bool) -> Any:
        settings, atari, spec = self.settings, self.settings.atari, self.spec
        if atari:
            game = spec.kwargs["game"]
            colour = make_atari(game, atari, 1, 1, as_on_screen=True) if render else None
            return SingleEnv(lambda _: make_atari(game, atari, 1, 1), True, colour)
        kwargs = self._kwargs(index)
        if render and (not is_factory(spec) or _accepts(spec.entry_point, "render_mode")):
            kwargs["render_mode"] = "rgb_array"
        if settings.backend == "envpool":
            pooled = settings.model_copy(update={"kwargs": kwargs})
            return SingleEnv(lambda seed: envpool_backend.make_pool(pooled, [seed], 1), False)
        try:
            if is_factory(spec):
                return self._from_factory(spec.entry_point, kwargs)
            return gym.make(spec, disable_env_checker=True, **kwargs)
        except (gym.error.DependencyNotInstalled, ImportError) as error:
            extra = _EXTRAS.get(".".join(str(spec.entry_point).split(".")[:3]))
            remedy = f"In troupe's folder, run: pip install '.[{extra}]'" if extra else error
            if extra == "box2d":
                remedy = f"{remedy}, which needs SWIG and a C++ compiler."
            raise InputError(
                f"env.id: {settings.id} needs a package that is not installed on "
                f"{platform.node()}. {remedy}"
            ) from error
        except TypeError as error:
            cause = str(error).split(" was raised from")[0]
            if "gymnasium.Env" in cause:
                raise InputError(f"env.id: {settings.id}: {cause} {PORT_TO_GYMNASIUM}") from error
            if any(f"unexpected keyword argument {key!r}" in cause for key in kwargs):
                if "'render_mode'" in cause:
                    raise InputError(
                        f"To be filmed, {settings.id} must take render_mode."
                    ) from error
                raise InputError(f"env.kwargs: {cause}. Remove or correct that key.") from error
            raise

    def _from_factory(self, factory: Any, kwargs: dict[str, Any]) -> Any:
        kwargs, limit = _for_factory(factory, kwargs)
        if not isinstance(env := factory(**kwargs), gym.Env):
            if is_game(env) or is_pettingzoo(type(env)):
                return env
            raise TypeError(f"It gave a {type(env).__name__}, which is no gymnasium.Env.")
        return gym.wrappers.TimeLimit(env, limit) if limit else env

    def vector(self, count: int, threads: int, subsets: bool) -> VectorEnv | None:
        """ALE's vector env, or the one that the env is registered with, if it does all we ask."""
        settings, spec = self.settings, self.spec
        if settings.atari and not (self.is_wrapped or subsets):
            return make_atari(spec.kwargs["game"], settings.atari, count, threads)
        per_copy = settings.index_kwarg or settings.info_keys or settings.action_mask is True
        is_plain = not (per_copy or self.is_wrapped or settings.atari or spec.additional_wrappers)
        if not (is_plain and spec.vector_entry_point):
            return None
        kwargs = to_pass(settings.kwargs, "env.kwargs")
        own = gym.make_vec(spec, count, "vector_entry_point", **kwargs)
        resets_late = own.metadata.get("autoreset_mode") == AutoresetMode.NEXT_STEP
        if resets_late and (hasattr(own, "step_copies") or not subsets):
            return self.attributes.adopt(own)
        own.close()
        return None


def _wrap(env: gym.Env, wrapper: WrapperSettings) -> gym.Env:
    name, key = wrapper.name, f"env.wrappers: {wrapper.name}"
    reference = name if ":" in name else f"gymnasium.wrappers:{name}"
    kind = plugins.find(reference, "env.wrappers", gym.Wrapper, "gymnasium.Wrapper")
    try:
        return plugins.construct(kind, key, env, wrapper.kwargs)
    except gym.error.DependencyNotInstalled as error:
        remedy = "Run: pip install opencv-python-headless" if "opencv" in str(error) else error
        raise InputError(f"{key} needs a package that is not installed. {remedy}") from error
    except InputError:
        raise
    except (AssertionError, TypeError, ValueError) as error:
        raise InputError(
            f"{key} refused its kwargs or the env's spaces, {plugins.explain(error)}"
        ) from error


def _for_factory(factory: Any, kwargs: dict[str, Any]) -> tuple[dict[str, Any], int | None]:
    """The arguments that it takes, and the time limit."""
    takes_limit = _accepts(factory, "max_episode_steps")
    taken = {k: v for k, v in kwargs.items() if takes_limit or k != "max_episode_steps"}
    return taken, kwargs.get("max_episode_steps")


def _accepts(function: Any, name: str) -> bool:
    parameters = plugins.parameters(function).parameters
    return name in parameters or any(each.kind == each.VAR_KEYWORD for each in parameters.values())


def find_env(settings: EnvSettings, factory: Factory | None = None) -> EnvSource:
    """Look the env up, and fill in the settings that depend on its registration."""
    spec, atari = locate(settings, factory), settings.atari
    if is_atari(spec):
        if settings.kwargs or settings.index_kwarg:
            raise InputError(
                f"env.kwargs ({', '.join(settings.kwargs) or settings.index_kwarg}) would be "
                "ignored on Atari. Use env.atari, which has: "
                f"{', '.join(AtariSettings.model_fields)}."
            )
        atari = atari or AtariSettings()
        if atari.sticky_actions == "auto":
            sticky = spec.kwargs["repeat_action_probability"]
            atari = atari.model_copy(update={"sticky_actions": sticky})
    elif atari:
        raise InputError(f"env.atari would be ignored: {settings.id} is no Atari game. Remove it.")
    clip = atari is not None if settings.clip_rewards == "auto" else settings.clip_rewards
    settings = settings.model_copy(update={"atari": atari, "clip_rewards": clip})
    source = EnvSource(settings, spec, EnvWatch(settings))
    per_copy = source.is_wrapped or settings.index_kwarg or settings.action_mask is True
    if settings.backend == "envpool" and (per_copy or factory):
        raise InputError(
            "env.backend: envpool has no factories, wrappers, frame_stack, index_kwarg or "
            "action_mask. Remove those, or env.backend."
        )
    return source
