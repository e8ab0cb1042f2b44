"""All that lies between an env's spaces and a network."""

from typing import NamedTuple

from actors.spaces.actions import ActionCodec
from actors.spaces.observations import ObservationCodec


class Codecs(NamedTuple):
    observations: ObservationCodec
    actions: ActionCodec
