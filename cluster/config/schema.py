"""The experiment's schema. Envs, networks and algorithms bring their own sections."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    JsonValue,
    SerializeAsAny,
    field_serializer,
    field_validator,
    model_validator,
)

from actors.agent import Mode
from actors.envs.source import EnvSource
from actors.errors import InputError
from actors.settings import (
    Auto,
    Count,
    EnvSettings,
    Name,
    NetworkSettings,
    NonNegative,
    Positive,
    Settings,
    Whole,
    WrapperSettings,
)
from cluster.controls import MAX_ACTORS
from cluster.credentials import REDIS_PASSWORD
from learner.protocol import Algorithm, AlgorithmSettings, LeagueSettings, Plan, Setup
from replay_server.client import MAX_SHARDS
from replay_server.stores import check_url, without_password

VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")]
_GPU_SHARE = 0.125  # Of an actor that acts on a GPU in a cluster, unless actors.gpus says
ActorCount = Annotated[Count, Field(le=MAX_ACTORS)]


class ActorSettings(Settings):
    count: Annotated[Whole, Field(le=MAX_ACTORS)] | Auto = "auto"
    max: ActorCount | None = None
    envs: Annotated[Count, Field(le=65_536)] | Auto = "auto"
    timeout_s: Positive = 120.0
    device: Literal["cpu", "cuda"] = "cpu"
    cpus: Annotated[Positive, Field(ge=0.01, le=1024)] = 1.0
    gpus: Annotated[NonNegative, Field(le=64)] = 0.0
    memory_gb: NonNegative = 0.0
    resources: dict[Name, Positive] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _suit_ray(self) -> Self:
        amounts = {f"resources.{name}": amount for name, amount in self.resources.items()}
        for key, amount in (amounts | {"cpus": self.cpus, "gpus": self.gpus}).items():
            if 0 < amount < 1e-3 or (amount > 1 and amount % 1):
                raise ValueError(f"actors.{key} is {amount}. Give a whole number, or 0.001 to 1.")
        if taken := self.resources.keys() & {"CPU", "GPU", "memory", "object_store_memory"}:
            raise ValueError(f"For {min(taken)}, use actors.cpus, actors.gpus or actors.memory_gb.")
        return self

    @property
    def bundle(self) -> dict[str, float]:
        """What one actor takes, in Ray's names."""
        gpus = self.gpus or _GPU_SHARE * (self.device == "cuda")
        amounts = {"CPU": self.cpus, "GPU": gpus, "memory": self.memory_gb * 1e9}
        return {name: amount for name, amount in (amounts | self.resources).items() if amount}


class LearnerSettings(Settings):
    count: Annotated[Count, Field(le=256)] = 1
    device: str = "auto"
    threads: Annotated[Count, Field(le=1024)] | Auto = "auto"
    cuda_graphs: bool = True
    timeout_s: Positive = 60.0

    @property
    def bundle(self) -> dict[str, float]:
        """What one learner takes, in Ray's names, once no `auto` is left."""
        return {"CPU": float(self.threads)} | ({} if self.device == "cpu" else {"GPU": 1})


class ReplaySettings(Settings):
    capacity: Annotated[Count, Field(le=10**10)] = 1_000_000
    max_bytes: Count | None = None
    min_size: Count | Auto = "auto"
    store: Literal["auto", "redis", "memory"] = "auto"
    shards: Annotated[Count, Field(le=MAX_SHARDS)] | Auto = "auto"
    redis_url: str | list[str] | None = Field(None, repr=False)
    redis_password_env: str = REDIS_PASSWORD
    resources: dict[Name, Annotated[Positive, Field(ge=1e-3)]] = Field(default_factory=dict)

    @property
    def urls(self) -> list[str]:
        return [self.redis_url] if isinstance(self.redis_url, str) else self.redis_url or []

    @field_validator("redis_url", mode="before")
    @classmethod
    def _are_urls(cls, given: Any) -> Any:
        """Checked here, since the usual message would repeat the value, password and all."""
        for url in given if isinstance(given, list) else [] if given is None else [given]:
            check_url(url if isinstance(url, str) else "", "replay.redis_url")
        return given

    @field_serializer("redis_url")
    def _without_passwords(self, given: str | list[str] | None) -> str | list[str] | None:
        urls = list(map(without_password, self.urls))
        return urls[0] if isinstance(given, str) else urls or None


class DataSettings(Settings):
    path: Name


class AgentSettings(Settings):
    policies: Annotated[dict[Name, Name | list[Name]], Field(min_length=1)] | Auto = "auto"
    critic: Literal["auto", "own", "central"] = "auto"


class RuntimeEnv(Settings):
    pip: list[Name] | Name = Field(default_factory=list)  # Requirements, or a file of them
    # Null takes the value that the command has, which so stays out of the run folder.
    env_vars: dict[VariableName, str | int | float | None] = Field(default_factory=dict)
    working_dir: Name | None = None

    def variables(self) -> dict[str, str]:
        unset = [k for k, v in self.env_vars.items() if v is None and k not in os.environ]
        if unset:
            raise InputError(
                f"cluster.runtime_env.env_vars.{unset[0]} takes its value from the environment, "
                "where it is not set. Export it, or give a value."
            )
        return {k: os.environ[k] if v is None else str(v) for k, v in self.env_vars.items()}

    def requirements(self) -> list[str]:
        if isinstance(self.pip, list):
            return self.pip
        try:
            lines = Path(self.pip).expanduser().read_text("utf-8-sig").splitlines()
        except (OSError, UnicodeError) as error:
            raise InputError(
                f"cluster.runtime_env.pip: cannot read {self.pip} ({error}). Give a list of "
                "requirements, or a UTF-8 file of them."
            ) from error
        return [line for line in map(str.strip, lines) if line and not line.startswith("#")]


class ClusterSettings(Settings):
    address: str = "local"
    runtime_env: RuntimeEnv = RuntimeEnv()

    @property
    def is_joined(self) -> bool:
        return self.address not in ("local", "serial")

    @model_validator(mode="after")
    def _is_an_address(self) -> Self:
        if not re.fullmatch(r"local|serial|auto|[^/\s]+:\d+", self.address):
            raise ValueError(
                f"cluster.address is {self.address!r}, but should be local, serial, auto or "
                "host:port."
            )
        return self


class EvalEnvSettings(Settings):
    """What is laid over `env` for evaluation."""

    kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    wrappers: Annotated[list[WrapperSettings], Field(max_length=64)] | None = None

    def over(self, env: EnvSettings) -> EnvSettings:
        wrappers = env.wrappers if self.wrappers is None else self.wrappers
        return env.model_copy(update={"kwargs": env.kwargs | self.kwargs, "wrappers": wrappers})


class EvalSettings(Settings):
    every_s: Positive | Auto | None = "auto"
    every_steps: Count | None = None
    episodes: Annotated[Whole, Field(le=100_000)] | Auto = "auto"
    mode: Mode | Auto = "auto"
    env: EvalEnvSettings = EvalEnvSettings()
    opponents: Annotated[list[Name], Field(min_length=1, max_length=16)] | Auto = "auto"

    @model_validator(mode="after")
    def _have_an_effect(self) -> Self:
        if self.episodes == 0 and (self.every_steps or self.every_s not in ("auto", None)):
            raise ValueError("eval.episodes is 0, so its schedule would be ignored. Remove either.")
        return self


class StopSettings(Settings):
    steps: Count | None = None
    updates: Count | None = None
    seconds: Positive | None = None
    score: float | None = Field(None, alias="return")

    def require_limit(self) -> None:
        if all(limit is None for _, limit in self):
            raise InputError(
                "The run would never end. Set stop.steps, stop.seconds or stop.return."
            )


class CheckpointSettings(Settings):
    every_s: Positive = 300.0
    every_steps: Count | None = None
    keep: Count = 3
    mirror: Name | None = None


class MetricsSettings(Settings):
    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    port: Annotated[Whole, Field(le=65_535)] | None = None
    trackers: list[Literal["wandb", "mlflow"]] = Field(default_factory=list)
    max_log_mb: Positive | None = 200.0


class Experiment(Settings):
    seed: Whole = 0
    out: Annotated[str, Field(min_length=1)] | None = None
    env: EnvSettings
    algorithm: SerializeAsAny[AlgorithmSettings]
    network: NetworkSettings = NetworkSettings()
    actors: ActorSettings = ActorSettings()
    learner: LearnerSettings = LearnerSettings()
    replay: ReplaySettings | None = None
    data: DataSettings | None = None
    agents: AgentSettings | None = None
    league: LeagueSettings | None = None
    cluster: ClusterSettings = ClusterSettings()
    eval: EvalSettings = EvalSettings()
    stop: StopSettings = StopSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    metrics: MetricsSettings = MetricsSettings()
    callbacks: Annotated[list[Name], Field(max_length=64)] = Field(default_factory=list)

    @property
    def users_modules(self) -> list[str]:
        """Those that its settings name, as in module:Name."""
        wrappers = [each.name for each in (*self.env.wrappers, *(self.eval.env.wrappers or ()))]
        named = self.env.id, self.network.name, self.algorithm.name, *wrappers, *self.callbacks
        named += tuple(self.algorithm.references())
        return [name.partition(":")[0] for name in named if ":" in name]


@dataclass(frozen=True)
class Resolved:
    experiment: Experiment  # With no `auto` left that the env or the machine decides
    setup: Setup[Any]
    machine_keys: list[str]  # Those chosen for this machine, to be chosen again on another
    most_actors: int  # If their count follows a cluster, the most that are of use; else 0
    config: dict[str, Any]  # The experiment as it may be stored
    first_update_steps: int | None  # Unknown where whole episodes are played
    learning_wrapper: str | None
    eval_source: EnvSource | None  # Unless it is the one that training uses
    plan: Plan
    weights: int  # How many the policy has
    algorithm: Algorithm
