"""The settings of envs and networks, and the base of every settings class."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, Literal

import pydantic
from pydantic import BaseModel, BeforeValidator, Field, JsonValue, ValidationError

LOG_STD_INIT = -0.5
_WORDS = {"true": True, "false": False, "null": None}


def _unquoted(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_unquoted, value))
    if isinstance(value, dict):
        return {key: _unquoted(item) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        return int(value) if re.fullmatch(r"\s*[-+]?[\d_]+\s*", value) else float(value)
    return _WORDS.get(value.strip().lower(), value)


class Settings(BaseModel):
    """Frozen and strict: an unknown key is an error, and `true` is no number."""

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", strict=True, allow_inf_nan=False, serialize_by_alias=True,
        defer_build=True,  # A run uses few of these classes, and building all would slow its start.
    )  # fmt: skip

    @pydantic.field_validator("*", mode="wrap")
    @classmethod
    def _may_be_quoted(cls, value: Any, validate: Callable[[Any], Any]) -> Any:
        """JSON tools, templates and environment variables give numbers as text."""
        try:
            return validate(value)
        except ValidationError:
            if isinstance(value, dict):  # A section has tried its own keys already.
                with suppress(ValidationError):
                    return validate(_unquoted(value))
                raise
            return validate(_unquoted(value))


def _whole(value: Any) -> Any:
    # YAML reads 1e6 as a float, and people write step counts that way.
    return int(value) if isinstance(value, float) and value.is_integer() else value


Whole = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_whole)]
Count = Annotated[int, Field(ge=1, lt=2**63), BeforeValidator(_whole)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Auto = Literal["auto"]
Precision = Literal["auto", "float32", "bfloat16"]
Channels = Literal["auto", "first", "last", "shorter"]
Activation = Literal["auto", "tanh", "relu", "leaky_relu", "elu", "gelu", "silu"]
Name = Annotated[str, Field(min_length=1)]


class AtariSettings(Settings):
    """The Atari protocol. `auto` takes what the env id is registered with."""

    frame_size: Annotated[Count, Field(le=160)] = 84
    frame_skip: Count = 4
    frame_stack: Annotated[Count, Field(le=32)] = 4
    sticky_actions: Share | Auto = "auto"
    noop_max: Whole = 30
    fire_on_reset: bool = True
    life_loss: bool = False
    full_action_space: bool = False
    max_frames: Annotated[Count, Field(lt=2**31)] = 108_000


class WrapperSettings(Settings):
    name: Name
    kwargs: dict[str, JsonValue] = Field(default_factory=dict)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given


class EnvSettings(Settings):
    id: Name
    kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    wrappers: Annotated[list[WrapperSettings], Field(max_length=64)] = Field(default_factory=list)
    frame_stack: Annotated[Count, Field(le=256)] = 1
    action_mask: bool | Auto = "auto"
    index_kwarg: Name | None = None
    info_keys: Annotated[list[Name], Field(max_length=64)] = Field(default_factory=list)
    backend: Literal["gymnasium", "envpool"] = "gymnasium"
    clip_rewards: bool | Auto = "auto"
    atari: AtariSettings | None = None


class NetworkSettings(Settings):
    name: Name = "auto"
    kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    image_channels: Channels = "auto"
    max_pixels: Count | Auto | None = "auto"
    hidden: Annotated[list[Annotated[Count, Field(le=16_384)]], Field(max_length=64)] | None = None
    activation: Activation = "auto"
    log_std_init: Annotated[float, Field(ge=-20, le=5)] = LOG_STD_INIT
    normalize_observations: bool = True
    lstm: bool = False
    lstm_size: Annotated[Count, Field(le=8192)] = 64
    precision: Precision = "auto"
