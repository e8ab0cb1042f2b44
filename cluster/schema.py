"""The experiment's schema. Envs, networks and algorithms bring their own sections."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializeAsAny, field_serializer, field_validator, model_validator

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
)
from learner.protocol import AlgorithmSettings
from replay_server.client import MAX_SHARDS
from replay_server.stores import check_url, without_password


class ActorSettings(Settings):
    count: Annotated[Count, Field(le=10_000)] | Auto = "auto"
    envs: Annotated[Count, Field(le=65_536)] | Auto = "auto"
    timeout_s: Positive = 120.0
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


class LearnerSettings(Settings):
    device: str = "auto"
    threads: Annotated[Count, Field(le=1024)] | Auto = "auto"


class ReplaySettings(Settings):
    capacity: Annotated[Count, Field(le=10**10)] = 1_000_000
    max_bytes: Count | None = None
    min_size: Count | Auto = "auto"
    store: Literal["auto", "redis", "memory"] = "auto"
    shards: Annotated[Count, Field(le=MAX_SHARDS)] | Auto = "auto"
    redis_url: str | list[str] | None = Field(None, repr=False)
    redis_password_env: str = "TROUPE_REDIS_PASSWORD"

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


class ClusterSettings(Settings):
    address: str = "local"


class StopSettings(Settings):
    steps: Count | None = None
    seconds: Positive | None = None
    score: float | None = Field(None, alias="return")


class CheckpointSettings(Settings):
    every_s: Positive = 300.0
    keep: Count = 3


class MetricsSettings(Settings):
    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    port: Annotated[Whole, Field(le=65_535)] | None = None


class Experiment(Settings):
    seed: Whole = 0
    out: Annotated[str, Field(min_length=1)] | None = None
    env: EnvSettings
    algorithm: SerializeAsAny[AlgorithmSettings]
    network: NetworkSettings = NetworkSettings()
    actors: ActorSettings = ActorSettings()
    learner: LearnerSettings = LearnerSettings()
    replay: ReplaySettings | None = None
    cluster: ClusterSettings = ClusterSettings()
    stop: StopSettings = StopSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    metrics: MetricsSettings = MetricsSettings()
