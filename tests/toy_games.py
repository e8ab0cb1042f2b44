"""Small games as users would write them, sound and faulty."""

import copy
import random

import numpy as np

from actors.envs.probe import probe_env
from actors.envs.source import find_env
from actors.games.catalogue import rules_of
from actors.games.facts import probe_game
from actors.games.game import OVER
from actors.settings import EnvSettings


class Nim:
    """Take 1 to 3 stones; who takes the last wins. Taking 2 gives another move, if `again`."""

    def __init__(self, stones=9, players=2, again=False):
        self.left, self.total, self.player = stones, stones, 0
        self.count, self.again, self.winner = players, again, None

    def clone(self):
        return copy.copy(self)

    def apply(self, action):
        self.left -= action + 1
        if not self.left:
            self.winner = self.player
        elif not (self.again and action == 1):
            self.player = (self.player + 1) % self.count

    def returns(self):
        if self.winner is not None:
            return [1.0 if n == self.winner else -1 / (self.count - 1) for n in range(self.count)]

    def legal_mask(self):
        return [n <= self.left for n in (1, 2, 3)]

    def observation(self):
        return np.arange(self.total + 1) == self.left


class Tree:
    """A random game tree, in which chance acts and anyone may move next."""

    def __init__(self, seed=0, chance=0.25, players=2, depth=4):
        self.path, self.settings = (seed,), (chance, players, depth)

    def _draw(self, what):
        return random.Random(f"{self.path}{what}")

    @property
    def player(self):
        return self._draw("player").randrange(self.settings[1])

    def clone(self):
        return copy.copy(self)

    def apply(self, action):
        self.path += (int(action),)

    def chances(self):
        if len(self.path) > 1 and self._draw("kind").random() < self.settings[0]:
            return {0: 0.25, 4: 0.75}

    def returns(self):
        if len(self.path) > self.settings[2]:
            scores = np.array([self._draw(n).uniform(-0.5, 0.5) for n in range(self.settings[1])])
            return scores - scores.mean()

    def legal_mask(self):
        return [True, self._draw("mask").random() < 0.7, True]

    def observation(self):
        return [len(self.path), self.path[-1]]

    def key(self):
        return self.path


class Table:
    """Positions by name: (player, {action: name}), or the returns of one that is over."""

    def __init__(self, positions, at="start", actions=3):
        self.positions, self.at, self.actions = positions, at, actions

    @property
    def player(self):
        return 0 if self.returns() else self.positions[self.at][0]

    def clone(self):
        return copy.copy(self)

    def apply(self, action):
        self.at = self.positions[self.at][1][action]

    def returns(self):
        return found if isinstance(found := self.positions[self.at], list) else None

    def legal_mask(self):
        return [action in self.positions[self.at][1] for action in range(self.actions)]

    def observation(self):
        return [name == self.at for name in self.positions]


class Endless(Table):
    def __init__(self):
        super().__init__({"start": (0, {0: "back", 1: "back"}), "back": (1, {0: "start"})})


class SharesState(Nim):
    def __init__(self):
        super().__init__()
        self.taken = [0]

    def apply(self, action):
        self.taken[0] += 1
        super().apply(action)

    def observation(self):
        return self.taken


class Stuck(Nim):
    def legal_mask(self):
        return [self.left > 4] * 3


class RollsItsOwnDice(Nim):
    def apply(self, action):
        super().apply(min(self.left - 1, np.random.randint(3)))


class Blind:
    player, clone, apply, returns = 0, Nim.clone, Nim.apply, Nim.returns


class ForPoints(Nim):
    def returns(self):
        return (signs := super().returns()) and [15 + 5 * sign for sign in signs]


class SeesNothingBeforeTheRoll(Tree):
    def observation(self):
        return None if self.chances() else super().observation()


class Hidden(Nim):
    has_hidden_information = True


def source_of(name, **kwargs):
    return probe_env(find_env(EnvSettings(id=name, kwargs=kwargs))).source


def rules_for(new_game):
    return rules_of("toy", new_game, probe_game("toy", new_game))


def states_after(rules, *lines):
    states = rules.start(len(lines))
    for row, moves in enumerate(lines):
        for move in moves:
            states[row : row + 1] = rules.after(states[row : row + 1], np.array([move]))
    return states


def minimax(game, seat=None):
    """Plain recursion. Each player maximises its own return, or all play for or against `seat`."""
    if (returns := game.returns()) is not None:
        return np.array(returns, float)

    def after(action):
        (child := game.clone()).apply(action)
        return minimax(child, seat)

    if chances := getattr(game, "chances", dict)():
        return sum(chance * after(outcome) for outcome, chance in chances.items())
    judge = game.player if seat is None else seat
    choose = max if judge == game.player else min
    return choose(map(after, np.flatnonzero(game.legal_mask())), key=lambda each: each[judge])


def value_after(game, action, seat=None):
    (child := game.clone()).apply(action)
    return minimax(child, seat)[game.player]


def perfect(rules):
    def evaluate(states, players):
        assert (rules.turns(states).kinds != OVER).all()
        values = [minimax(rules.game(state)) for state in states]
        logits = np.zeros((len(states), rules.actions), "f")
        for row, game in enumerate(states):
            for action in np.flatnonzero(game.legal_mask()):
                logits[row, action] = 10 * value_after(game, action)
        return logits, np.array(values, "f")

    return evaluate
