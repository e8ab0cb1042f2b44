"""Shock's rink, motion and sensors, for many envs at once.

Points and velocities are complex numbers. The rink is centred on 0, and the opponent's goal is
at the right end. Lengths are in rink half-widths, and time is in steps.
"""

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

HALF_LENGTH, HALF_WIDTH, CORNER_RADIUS = 1.5, 1.0, 0.6
GOAL_HALF_WIDTH = HALF_WIDTH / 3
VEHICLE_RADIUS, PUCK_RADIUS = 0.12, 0.07
SENSORS, SENSOR_SPAN = 6, np.pi / 2

_PUSH, _TWIST = 0.004, 0.05  # Acceleration from one skate at full push
_VEHICLE_DRAG, _SPIN_DRAG, _PUCK_DRAG = 0.15, 0.3, 0.004
_BOUNCE, _PUCK_MASS_SHARE = 0.6, 0.15
_TOP_SPEED = 2 * _PUSH * (1 - _VEHICLE_DRAG) / _VEHICLE_DRAG
_TOP_SPIN = 2 * _TWIST * (1 - _SPIN_DRAG) / _SPIN_DRAG
_CONTACT = VEHICLE_RADIUS + PUCK_RADIUS
_AXES = (np.arange(SENSORS, dtype=np.float32) * np.float32(2 * np.pi / SENSORS))[:, None]

Points = NDArray[np.complex64]


@dataclass
class Rinks:
    """The state of N envs; every array is [N]."""

    vehicle: Points
    velocity: Points
    heading: Points  # Of length 1
    spin: NDArray[np.float32]
    puck: Points
    puck_velocity: Points

    @classmethod
    def empty(cls, count: int) -> Rinks:
        vehicle, velocity, heading, puck, puck_velocity = np.zeros((5, count), np.complex64)
        return cls(vehicle, velocity, heading, np.zeros(count, np.float32), puck, puck_velocity)

    def take(self, ids: NDArray) -> Rinks:
        return Rinks(*(getattr(self, field.name)[ids] for field in fields(self)))

    def put(self, ids: NDArray, part: Rinks) -> None:
        for field in fields(self):
            getattr(self, field.name)[ids] = getattr(part, field.name)

    def face_off_duel(self, duel: int, rng: np.random.Generator) -> None:
        """Each vehicle is anywhere in its own half, and the puck anywhere apart from both."""
        places: list[complex] = []
        while len(places) < 3:
            place = _anywhere(rng, VEHICLE_RADIUS)
            is_home = len(places) == 2 or (place.real > 0) == len(places)
            if is_home and all(abs(place - other) > 2 * VEHICLE_RADIUS for other in places):
                places.append(place)
        both = np.s_[2 * duel : 2 * duel + 2]
        self.vehicle[both], self.puck[both] = (places[0], -places[1]), (places[2], -places[2])
        self.heading[both] = np.exp(2j * np.pi * rng.random(2))
        self.velocity[both] = self.spin[both] = self.puck_velocity[both] = 0

    def face_off(self, env: int, rng: np.random.Generator) -> None:
        """Put vehicle and puck at rest anywhere on the ice, apart, the vehicle facing any way."""
        vehicle = puck = _anywhere(rng, VEHICLE_RADIUS)
        while abs(puck - vehicle) < _CONTACT:
            puck = _anywhere(rng, PUCK_RADIUS)
        self.vehicle[env], self.puck[env] = vehicle, puck
        self.heading[env] = np.exp(2j * np.pi * rng.random())
        self.velocity[env] = self.spin[env] = self.puck_velocity[env] = 0


def _anywhere(rng: np.random.Generator, radius: float) -> complex:
    while True:
        x, y = rng.uniform(-HALF_LENGTH, HALF_LENGTH), rng.uniform(-HALF_WIDTH, HALF_WIDTH)
        if abs(from_core(np.array(complex(x, y)))) <= CORNER_RADIUS - radius:
            return complex(x, y)


def from_core(points: NDArray) -> NDArray:
    """The way from the nearest point of the rectangle which, widened by a corner, is the rink."""
    x, y = HALF_LENGTH - CORNER_RADIUS, HALF_WIDTH - CORNER_RADIUS
    nearest_x = np.minimum(np.maximum(points.real, -x), x)
    return points - nearest_x - 1j * np.minimum(np.maximum(points.imag, -y), y)


def _bounce_off_boards(points: Points, velocities: Points, radius: float) -> None:
    outward = from_core(points)
    distance = np.abs(outward)
    (hit,) = (distance > CORNER_RADIUS - radius).nonzero()
    if len(hit):
        normal = outward[hit] / distance[hit]
        points[hit] -= normal * (distance[hit] - (CORNER_RADIUS - radius))
        speed_outward = np.maximum((velocities[hit] * normal.conj()).real, 0)
        velocities[hit] -= (1 + _BOUNCE) * speed_outward * normal


def _collide(rinks: Rinks) -> None:
    gap = rinks.puck - rinks.vehicle
    distance = np.abs(gap)
    (hit,) = (distance < _CONTACT).nonzero()
    if len(hit):
        normal = np.exp(1j * np.angle(gap[hit]))
        closing = ((rinks.velocity[hit] - rinks.puck_velocity[hit]) * normal.conj()).real
        kick = (1 + _BOUNCE) * np.maximum(closing, 0) * normal
        overlap = (_CONTACT - distance[hit]) * normal
        rinks.puck_velocity[hit] += (1 - _PUCK_MASS_SHARE) * kick
        rinks.velocity[hit] -= _PUCK_MASS_SHARE * kick
        rinks.puck[hit] += overlap / 2
        rinks.vehicle[hit] -= overlap / 2


def advance(rinks: Rinks, actions: NDArray) -> NDArray[np.float32]:
    """Move one step, and return +1 for a goal, -1 for an own goal, or 0.

    `actions` [N, 4] are the forward and leftward pushes of the left skate, then of the right.
    """
    _drive(rinks, actions)
    return _score_and_bounce(rinks)


def advance_duels(rinks: Rinks, actions: NDArray) -> NDArray[np.float32]:
    """Rinks 2i and 2i + 1 are one duel as each player has it: turned round, with the same puck."""
    expected = rinks.puck_velocity[::2] * (1 - _PUCK_DRAG)
    untouched = expected, rinks.puck[::2] + expected
    _drive(rinks, actions)
    for both, before in zip((rinks.puck_velocity, rinks.puck), untouched, strict=True):
        both[::2] -= both[1::2] + before  # What the second player has done to it is added.
        both[1::2] = -both[::2]
    gap = -rinks.vehicle[1::2] - rinks.vehicle[::2]
    (hit,) = (np.abs(gap) < 2 * VEHICLE_RADIUS).nonzero()
    if len(hit):
        normal = np.exp(1j * np.angle(gap[hit]))
        closing = ((rinks.velocity[2 * hit] + rinks.velocity[2 * hit + 1]) * normal.conj()).real
        for own in (2 * hit, 2 * hit + 1):  # In the other's rink the normal is the same.
            rinks.velocity[own] -= (1 + _BOUNCE) / 2 * np.maximum(closing, 0) * normal
            rinks.vehicle[own] -= (VEHICLE_RADIUS - np.abs(gap[hit]) / 2) * normal
    return _score_and_bounce(rinks)


def _drive(rinks: Rinks, actions: NDArray) -> None:
    pushes = np.clip(actions, -1, 1).astype(np.float32, order="C").view(np.complex64)
    left, right = pushes[:, 0], pushes[:, 1]
    rinks.velocity += _PUSH * (left + right) * rinks.heading
    rinks.velocity *= 1 - _VEHICLE_DRAG
    rinks.spin += _TWIST * (right.real - left.real)
    rinks.spin *= 1 - _SPIN_DRAG
    rinks.heading *= np.cos(rinks.spin) + 1j * np.sin(rinks.spin)
    rinks.puck_velocity *= 1 - _PUCK_DRAG
    rinks.vehicle += rinks.velocity
    rinks.puck += rinks.puck_velocity
    _collide(rinks)


def _score_and_bounce(rinks: Rinks) -> NDArray[np.float32]:
    x, y = rinks.puck.real, rinks.puck.imag
    goals = np.sign(x) * ((np.abs(x) > HALF_LENGTH - PUCK_RADIUS) & (np.abs(y) < GOAL_HALF_WIDTH))
    _bounce_off_boards(rinks.puck, rinks.puck_velocity, PUCK_RADIUS)
    _bounce_off_boards(rinks.vehicle, rinks.velocity, VEHICLE_RADIUS)
    return goals + 0.0  # Adding zero turns -0.0 into 0.0.


def sense(rinks: Rinks, *others: Points) -> NDArray[np.float32]:
    """[N, 21]: six sensors each for the puck, the own goal and the opponent's; then velocity.

    Sensors go round anticlockwise from straight ahead. A response is strongest on the sensor's
    axis, falls to 0 at the edge of its span, and falls with distance. Any `others` get six
    more each.
    """
    count, to_body = len(rinks.spin), rinks.heading.conj()
    targets = np.empty((3 + len(others), count), np.complex64)
    for row, points in enumerate(others, 3):
        targets[row] = points
    targets[0], targets[1], targets[2] = rinks.puck, -HALF_LENGTH, HALF_LENGTH
    seen = ((targets - rinks.vehicle) * to_body)[:, None]
    off_axis = np.abs(np.abs(np.abs(np.angle(seen) - _AXES) - np.pi) - np.pi)
    observations = np.empty((len(targets) * SENSORS + 3, count), np.float32)
    responses = np.maximum(1 - off_axis * (2 / SENSOR_SPAN), 0) / (1 + np.abs(seen))
    observations[:-3] = responses.reshape(-1, count)
    velocity = rinks.velocity * to_body / _TOP_SPEED
    observations[-3:] = velocity.real, velocity.imag, rinks.spin / _TOP_SPIN
    return observations.clip(-2, 2).T


def sense_duels(rinks: Rinks) -> NDArray[np.float32]:
    """[2N, 29]: `sense`, with sensors for the other vehicle too; then the puck's velocity."""
    puck = rinks.puck_velocity * rinks.heading.conj() / (2 * _TOP_SPEED)
    sensed = sense(rinks, -rinks.vehicle.reshape(-1, 2)[:, ::-1].ravel())
    return np.column_stack([sensed, puck.real.clip(-2, 2), puck.imag.clip(-2, 2)])
