"""Cutting logs back, and keeping them bounded."""

import json
from itertools import pairwise
from pathlib import Path

from helpers import lines, tiny, train
from hypothesis import given
from hypothesis import strategies as st

import troupe
from cluster.metrics.line_log import LineLog


def text(values):
    return "".join(json.dumps({"seconds": value, "x": 1}) + "\n" for value in values)


@given(st.lists(st.integers(0, 30)), st.integers(-1, 31), st.integers(0, 22))
def test_cutting_back_equals_a_filter_and_drops_a_torn_line(tmp_path_factory, values, limit, torn):
    path = tmp_path_factory.mktemp("log") / "log"
    path.write_text(text(sorted(values)) + text([30])[:torn])
    log = LineLog(path, None)
    log.cut_back(limit)
    log.write(text([99]))
    log.close()
    assert path.read_text() == text([*(v for v in sorted(values) if v <= limit), 99])


def test_a_long_log_stays_bounded_and_still_covers_the_whole_run():
    log = LineLog(Path("a.jsonl"), 50_000)
    for begin in range(0, 100_000, 100):
        log.write(text(range(begin, begin + 100)))
        log.flush()
        log.thin()
        assert Path("a.jsonl").stat().st_size <= 50_000
    seconds = [line["seconds"] for line in lines(".", "a")]
    assert (seconds[0], seconds[-300:]) == (0, list(range(99_700, 100_000)))
    assert all(0 < b - a < 1000 for a, b in pairwise(seconds))


def test_a_thinned_run_resumes():
    train("run", tiny("a3c", "Steady", 10**9), {"metrics.max_log_mb": 0.01, "stop.seconds": 2.5})
    before = lines("run", "metrics")[-1]
    assert len(lines("run", "episodes")) < before["episodes"]
    troupe.resume("run", {"stop": {"seconds": None, "steps": before["env_steps"] + 100}})
    assert all(a["env_steps"] <= b["env_steps"] for a, b in pairwise(lines("run", "episodes")))
