"""Other libraries' names for settings are refused, with ours as a hint."""

import re

import pytest
from helpers import CHECKOUT, tiny

import troupe
from cluster.config.other_libraries import HINTS
from cluster.config.schema import Experiment
from cluster.config.validation import setting_keys
from learner.algorithms import ALGORITHMS


@pytest.mark.parametrize(
    ("algorithm", "theirs", "ours"),
    [
        ("ppo", "algorithm.n_steps", ["algorithm.unroll"]),
        ("ppo", "n_steps", ["algorithm.unroll"]),
        ("dqn", "algorithm.n_steps", ["algorithm.unroll", "algorithm.n_step"]),
        ("dqn", "algorithm.learning_starts", ["replay.min_size"]),
        ("ppo", "algorithm.batch_size", ["algorithm.batch_steps", "algorithm.minibatch_steps"]),
        ("pqn", "algorithm.clip_vloss", []),
        ("pqn", "algorithm.ent_coef", []),
    ],
)
def test_the_error_names_the_settings_that_this_algorithm_has(algorithm, theirs, ours):
    with pytest.raises(troupe.InputError, match=f"^{theirs} is another library's name") as error:
        troupe.train(tiny(algorithm, "Steady") | {theirs: 8})
    assert re.findall(r"Use (\S+)\.", str(error.value)) == ours


def test_every_hint_leads_to_a_setting():
    keys = {"", *setting_keys(Experiment, "")}
    for algorithm in ALGORITHMS.values():
        keys.update(setting_keys(algorithm.settings, "algorithm."))
    assert {hint.ours for hint in HINTS} - keys == set()


def test_the_manual_has_one_row_for_each_hint():
    rows = re.findall(r"^\| (`.*)", (CHECKOUT / "docs/coming-from.md").read_text(), re.M)
    cells = [tuple(cell.strip() for cell in row.replace("`", "").split("|")[:3]) for row in rows]
    hints = [(", ".join(hint.theirs.split()), hint.ours or "None", hint.note) for hint in HINTS]
    assert sorted(cells) == sorted(hints)
