"""What to conclude about one set of weights, and which episodes that takes.

Each procedure is a generator. It yields a mode and a number of fresh episodes, and is sent their
returns, so that it need not know who plays them or when.
"""

import math
from collections.abc import Generator

import numpy as np
from numpy.typing import NDArray

from actors.agent import Mode

type Procedure[T] = Generator[tuple[Mode, int], NDArray, T]

_SIGNIFICANT, _SUGGESTIVE = 0.01, 0.2
_FEWEST_TO_COMPARE = 10
_RISK = 0.1  # Of confirming weights that fall short, over all the tries of a run
_TOLERANCE = 0.1  # By how much they may fall short, in standard deviations of one episode's return
_LOOKS = 3
_ROUNDING = 1e-9  # By which the mean of equal returns may differ from them


def _chance(margin: float, variances: list[tuple[float, int]]) -> float:
    """That of so large a margin by luck, by Welch's test; given each sample's variance and size."""
    shares = [(variance / size, size) for variance, size in variances]
    if not (total := sum(share for share, _ in shares)):
        return float(margin < 0)
    from scipy.special import stdtr  # Only here, since it is slow to load.

    freedom = 1 / sum((share / total) ** 2 / (size - 1) for share, size in shares)
    return float(stdtr(freedom, -margin / math.sqrt(total)))


def chance_of_lead(better: NDArray, worse: NDArray) -> float:
    margin = better.mean() - worse.mean()
    if margin <= _ROUNDING * abs(worse.mean()) or min(len(better), len(worse)) < 2:
        return 1.0
    return _chance(margin, [(each.var(ddof=1), len(each)) for each in (better, worse)])


def score_in_better_mode(
    episodes: int, enough: float, before: Mode
) -> Procedure[tuple[Mode, NDArray]]:
    """Greedy, unless that scores below `enough` and sampling does significantly better."""
    greedy = yield "greedy", episodes
    if greedy.mean() >= enough:
        return "greedy", greedy
    sampled = yield "sampled", episodes
    if episodes < _FEWEST_TO_COMPARE:
        if before == "sampled" and sampled.mean() > greedy.mean():
            return "sampled", sampled  # So few episodes cannot overturn an earlier finding.
    elif _SIGNIFICANT < chance_of_lead(sampled, greedy) < _SUGGESTIVE:
        greedy = np.append(greedy, (yield "greedy", 2 * episodes))
        sampled = np.append(sampled, (yield "sampled", 2 * episodes))
    is_better = chance_of_lead(sampled, greedy) <= _SIGNIFICANT
    return ("sampled", sampled) if is_better else ("greedy", greedy)


def confirm(
    mode: Mode, episodes: int, target: float, attempt: int
) -> Procedure[tuple[bool, NDArray]]:
    """Whether fresh episodes bear the target out. `attempt` counts a run's tries from 1.

    Later tries play more episodes and may take less risk, so that the risks have a bounded sum.
    """
    target -= _ROUNDING * abs(target)
    risk = _RISK / (attempt * (attempt + 1)) / _LOOKS
    returns = yield mode, round(episodes * (1 + math.log(attempt)))
    for look in range(1, _LOOKS + 1):
        if returns.mean() < target:
            break
        margin = returns.mean() - target + _TOLERANCE * returns.std(ddof=1)
        if _chance(margin, [(returns.var(ddof=1), len(returns))]) <= risk:
            return True, returns
        # Twice as many episodes are played only if they would be likely to settle it.
        if look == _LOOKS or _chance(margin, [(returns.var(ddof=1), 4 * len(returns))]) > risk:
            break
        returns = np.append(returns, (yield mode, len(returns)))
    return False, returns
