"""A quick share of benchmarks/chaos.py, on real processes. Each fault checks its own outcome."""

import chaos
import pytest

SLOW = "env.kwargs.pause_s=0.02"  # So that a run which is only waited for leaves others the CPU


@pytest.mark.parametrize(
    ("family", "faults"),
    [
        ("a3c", ["kill_all_actors", "env_nan"]),
        ("apex", ["kill_replay_server", "kill_redis", "fill_redis", "stall_learner"]),
    ],
)
def test_a_run_goes_on_through_faults(tmp_path, family, faults):
    with chaos.Victim(tmp_path, family, 0, SLOW) as run:
        for fault in faults:
            run.suffer(fault)
    run.check_folder()
    assert run.driver.returncode == 143


def test_a_frozen_actor_does_not_hold_up_a_batch_and_its_late_packet_is_dropped(tmp_path):
    small = "algorithm={batch_steps: 256, max_lag: 0}"
    with chaos.Victim(tmp_path, "ppo", 0, SLOW, small, "actors.timeout_s=600") as run:
        run.recover()
        (actor := run.actors()[0]).suspend()
        run.wait_for(lambda: run.now("actors") == 1, "the actor to be suspended", 60)
        updates = run.now("updates")
        run.wait_for(lambda: run.now("updates") > updates + 1, "the other to go on", 60)
        actor.resume()
        run.recover()
        assert run.now("dropped_packets") > 0
        assert (run.now("actor_restarts"), run.now("policy_lag_max")) == (0, 0)
        run.fill_disk(restart=False)
