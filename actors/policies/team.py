"""The policies of all of an env's agents, saved and sent as one."""

import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor, nn

from actors.envs.seats import Seats
from actors.errors import InputError
from actors.policies.base import Policy, PolicySpec
from actors.policies.central_critic import CentralCriticPolicy
from actors.settings import Precision


def _described(seats: Seats) -> list[Any]:
    return [[name, *spaces[:2]] for name, spaces in zip(seats.names, seats.spaces, strict=True)]


def team_spec(
    members: Mapping[str, PolicySpec], of_seat: Sequence[int], seats: Seats
) -> PolicySpec:
    """Its other fields are those of the first seat's policy, as that agent sees the env."""
    options = {
        "members": [[name, asdict(spec)] for name, spec in members.items()],
        "of_seat": list(of_seat),
        "seats": _described(seats),
    }
    first = list(members.values())[of_seat[0]]
    return replace(first, observations=seats.spaces[0].observations, head="team", options=options)


def member_specs(spec: PolicySpec) -> dict[str, PolicySpec]:
    return {name: PolicySpec(**fields) for name, fields in spec.options["members"]}


def fits_seats(spec: PolicySpec, seats: Seats | None) -> bool:
    """Whether an env has the agents that a team was trained as."""
    return spec.head != "team" or (seats is not None and spec.options["seats"] == _described(seats))


def prefixed[T](parts: Iterable[Mapping[str, T]], pattern: str = "{}:") -> dict[str, T]:
    return {pattern.format(n) + key: v for n, part in enumerate(parts) for key, v in part.items()}


def part_of[T](whole: Mapping[str, T], number: int) -> dict[str, T]:
    """Undo `prefixed`."""
    start = f"{number}:"
    return {key.removeprefix(start): v for key, v in whole.items() if key.startswith(start)}


class TeamPolicy(Policy):
    """It has no network of its own. `of_seat` gives each agent's place among the `members`."""

    def __init__(
        self,
        spec: PolicySpec,
        seed: int | None = None,
        device: str = "cpu",
        precision: Precision = "float32",
    ) -> None:
        from actors.policies.registry import make_policy  # It lists this class too.

        nn.Module.__init__(self)
        specs, self.spec, self.of_seat = member_specs(spec), spec, spec.options["of_seat"]
        self.names = list(specs)
        self.members = nn.ModuleList(
            make_policy(s, seed, device, precision) for s in specs.values()
        )
        first = next(self.policies())
        self.observations, self.actions = self.codecs = first.codecs
        self.is_stochastic = first.is_stochastic

    @property
    def flat(self) -> Tensor:  # type: ignore[override]
        """A copy."""
        return torch.cat([member.flat for member in self.policies()])

    def policies(self) -> Iterator[Policy]:
        return iter(self.members)  # type: ignore[arg-type]

    def published(self, weights: bool = True) -> dict[str, Tensor]:
        return prefixed(member.published(weights) for member in self.policies())

    def weights_to_keep(self) -> dict[str, Tensor]:
        return prefixed((member.weights_to_keep() for member in self.policies()), "members.{}.")

    def policy_of(self, agent: str | None) -> Policy:
        """By the name of an agent or of a policy. With only one policy, no name is needed."""
        seats = zip(self.spec.options["seats"], self.of_seat, strict=True)
        places: dict[str | None, int] = {name: n for n, name in enumerate(self.names)}
        places |= {name: place for (name, *_), place in seats}
        if (name := None if agent is None else str(agent)) not in places and (
            agent is not None or len(self.names) > 1
        ):
            cause = "several policies" if agent is None else f"no agent called {agent!r}"
            known = reprlib.Repr(maxlist=12).repr(list(places))
            raise InputError(f"This run has {cause}. As the agent, give one of {known}.")
        member = list(self.policies())[places.get(name, 0)]
        return member.without_critic() if isinstance(member, CentralCriticPolicy) else member
