"""The experiment's schema. Envs, networks and algorithms bring their own sections."""

from typing import Annotated

from pydantic import Field, SerializeAsAny

from actors.settings import Auto, Count, EnvSettings, NetworkSettings, Positive, Settings, Whole
from learner.protocol import AlgorithmSettings


class ActorSettings(Settings):
    count: Annotated[Count, Field(le=10_000)] | Auto = "auto"
    envs: Annotated[Count, Field(le=65_536)] | Auto = "auto"
    timeout_s: Positive = 120.0


class LearnerSettings(Settings):
    device: str = "auto"
    threads: Annotated[Count, Field(le=1024)] | Auto = "auto"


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
    cluster: ClusterSettings = ClusterSettings()
    stop: StopSettings = StopSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    metrics: MetricsSettings = MetricsSettings()
