"""The statistics behind a confirmed target and the choice of a mode."""

import numpy as np
import pytest
from scipy import stats

from cluster.run.evaluation.assessment import chance_of_lead, confirm, score_in_better_mode


def outcome(procedure, **draw):
    """Run a procedure to its end, with a function of a count for each mode."""
    try:
        mode, count = next(procedure)
        while True:
            mode, count = procedure.send(np.asarray(draw[mode](count), float))
    except StopIteration as end:
        return end.value


@pytest.mark.parametrize("seed", range(5))
def test_a_lead_has_the_chance_that_welchs_test_gives(seed):
    rng = np.random.default_rng(seed)
    better, worse = rng.normal(3, 2, 10 + seed), rng.normal(0, 1, 7)
    expected = stats.ttest_ind(better, worse, equal_var=False, alternative="greater").pvalue
    assert chance_of_lead(better, worse) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("draw", "target"),
    [(lambda rng, n: rng.normal(0, 1, n), 0.25), (lambda rng, n: rng.random(n) < 0.75, 0.9)],
    ids=["normal", "wins"],
)
def test_a_hundred_tries_seldom_confirm_a_policy_that_falls_short(draw, target):
    rng = np.random.default_rng(0)

    def is_fooled():
        tries = (confirm("greedy", 20, target, attempt) for attempt in range(1, 101))
        return any(outcome(each, greedy=lambda n: draw(rng, n))[0] for each in tries)

    assert sum(is_fooled() for _ in range(100)) <= 5


def test_a_policy_that_clears_the_target_is_confirmed_at_the_first_try():
    rng = np.random.default_rng(0)
    results = [
        outcome(confirm("greedy", 20, 18, 1), greedy=lambda n: rng.normal(19.5, 1.5, n))
        for _ in range(100)
    ]
    assert sum(is_confirmed for is_confirmed, _ in results) >= 97
    assert all(returns.mean() >= 18 for is_confirmed, returns in results if is_confirmed)


@pytest.mark.parametrize("score", [500, 0.1, 0.3, -13])
def test_a_score_that_never_varies_confirms_itself(score):
    result = outcome(confirm("greedy", 30, score, 3), greedy=lambda n: [score] * n)
    assert result[0]


def test_sampling_is_chosen_only_if_it_is_really_better():
    rng = np.random.default_rng(0)

    def modes(gain):
        draw = {
            "greedy": lambda n: rng.normal(0, 1, n),
            "sampled": lambda n: rng.normal(gain, 1, n),
        }
        return [outcome(score_in_better_mode(10, np.inf, "greedy"), **draw)[0] for _ in range(200)]

    assert modes(0).count("sampled") <= 8
    assert modes(1.5).count("sampled") >= 195


def test_sampling_is_not_tried_where_greedy_is_enough():
    mode, returns = outcome(score_in_better_mode(10, 5, "greedy"), greedy=lambda n: [5] * n)
    assert (mode, returns.tolist()) == ("greedy", [5] * 10)
