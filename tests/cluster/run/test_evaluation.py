"""The score that a run reports is that of the policy that it leaves."""

import json

import pytest
import torch
from helpers import finish, lines, start, tiny, train, wait_until, words

import troupe
from cluster.run_folder import RunFolder
from learner import checkpoints


def scored(env, algorithm="ppo", steps=1000, **kwargs):
    own = {"env.id": f"scored_envs:{env}", "eval.episodes": "auto"}
    return tiny(algorithm, "", steps, **kwargs) | own


def weights(run, **which):
    return RunFolder(run.path).load_checkpoint(**which).weights


def same(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


def test_a_table_that_explores_reaches_the_best_return(tmp_path):
    settings = {"stop.return": -13, "cluster.address": "serial", "out": tmp_path}
    run = troupe.train("cliffwalking-q_table", settings)
    assert (run.stopped_by, run.score) == ("stop.return", -13)
    assert run.metrics["return_mean"] < -13
    result = troupe.evaluate(run.path)
    assert (result.mean, result.mode, result.env_steps) == (-13, "greedy", run.metrics["env_steps"])
    assert same(weights(run), weights(run, best=True))
    assert troupe.resume(run.path).metrics["env_steps"] == run.metrics["env_steps"]


def test_sampling_is_recorded_where_greedy_play_loops(tmp_path):
    run = train(tmp_path, scored("Alternate", steps=50_000), {"stop.return": 7})
    assert (run.stopped_by, run.evaluation["mode"]) == ("stop.return", "sampled")
    result = troupe.evaluate(run.path, 200)
    assert result.mode == "sampled" and result.mean == pytest.approx(run.score, abs=1.5)
    assert troupe.evaluate(run.path, mode="greedy").mean == 0
    policy, seen = troupe.load_policy(run.path), troupe.make_env(run.path).reset()[0]
    assert len({policy.act(seen) for _ in range(60)}) == 2
    assert len({policy.act(seen, greedy=True) for _ in range(60)}) == 1
    updates = run.metrics["updates"] + 1
    resumed = troupe.resume(
        run.path, {"eval.episodes": 0, "stop.return": None, "stop.updates": updates}
    )
    assert resumed.evaluation is None and troupe.load_policy(run.path).mode == "sampled"


def test_lucky_training_episodes_do_not_reach_a_target(tmp_path):
    settings = scored("Paid", "a2c", 6000, level=0.0, noise=1.0) | {"stop.return": 0.4}
    assert train(tmp_path / "a", settings, {"eval.episodes": 0}).stopped_by == "stop.return"
    run = train(tmp_path / "b", settings, {"eval.episodes": 5, "eval.every_steps": 50})
    assert run.stopped_by == "stop.steps"
    assert sum(line["episodes"] > 5 for line in run.evaluations()) >= 5


@pytest.mark.parametrize("algorithm", ["ppo", "dqn", "es"])
def test_serial_evaluation_repeats_and_leaves_training_alone(tmp_path, algorithm):
    settings = scored("Paid", algorithm, noise=1.0, length=5)
    plain = train(tmp_path / "plain", settings, {"eval.episodes": 0})
    first, again = (train(tmp_path / name, settings, {"eval.every_steps": 200}) for name in "ab")
    assert same(weights(plain), weights(first))
    assert plain.metrics["env_steps"] == first.metrics["env_steps"]
    assert plain.evaluations() == [] and plain.score == plain.metrics["return_mean"]
    timeless = [[line | {"seconds": 0} for line in run.evaluations()] for run in (first, again)]
    assert timeless[0] == timeless[1] and len(timeless[0]) >= 3
    assert first.evaluation == first.evaluations()[-1]
    assert first.evaluation["env_steps"] == first.metrics["env_steps"]
    best = max(first.evaluations(), key=lambda line: line["mean"])
    assert troupe.evaluate(first.path, best=True).env_steps == best["env_steps"]
    assert first.metrics["length_mean"] == 5 and first.metrics["steps_in_progress"] == 0


def test_evaluation_can_drop_shaping_and_change_the_level(tmp_path):
    shaped = {"env.wrappers": ["scored_envs:Bonus"], "eval.env.wrappers": []}
    run = train(tmp_path, scored("Paid", steps=200), shaped | {"eval.env.kwargs.level": 3})
    assert (run.metrics["return_mean"], run.score) == (11, 3)
    assert troupe.evaluate(run.path).mean == 3
    changes = {"env.kwargs.level": 5, "env.wrappers": ["scored_envs:Bonus"]}
    assert troupe.evaluate(run.path, overrides=changes).mean == 15
    with pytest.raises(troupe.InputError, match="Override only env keys"):
        troupe.evaluate(run.path, overrides={"seed": 1})
    assert troupe.resume(run.path, {"eval.env.kwargs.level": 2, "stop.steps": 400}).score == 2
    assert troupe.evaluate(run.path, best=True).env_steps >= 400


def test_text_for_the_evaluation_env_stays_out_of_weight_files(tmp_path):
    secret = tmp_path / "hunter2"
    secret.mkdir(), (secret / "killed").touch(), (secret / "hung").touch()
    run = train(tmp_path / "run", scored("Fragile", steps=99), {"eval.env.kwargs.folder": secret})
    assert not any(b"hunter2" in path.read_bytes() for path in run.path.rglob("*.safetensors"))
    assert troupe.evaluate(run.path).mean == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env.wrappers": ["TimeAwareObservation"], "env.kwargs.max_episode_steps": 9,
          "eval.env.wrappers": []}, "other observation or action spaces"),
        ({"eval.env.kwargs.levle": 1}, "eval.env: .*levle"),
        ({"eval.episodes": 0, "eval.every_steps": 5}, "would be ignored"),
        ({"eval.episodes": 0, "eval.mode": "sampled", "algorithm.name": "pqn"}, "eval.mode"),
        ({"callbacks": ["stop_at_three"]}, "Write module:function"),
        ({"callbacks": ["scored_envs:nothing"]}, "no function called nothing"),
    ],
)  # fmt: skip
def test_bad_settings_are_refused_before_anything_is_written(tmp_path, changes, message):
    with pytest.raises(troupe.InputError, match=message):
        train(tmp_path / "run", scored("Paid"), changes)
    assert not (tmp_path / "run").exists()


def test_a_simulator_that_starts_only_once_is_scored_by_training(tmp_path, caplog):
    run = train(tmp_path, scored("Lone", steps=10_000), {"actors.envs": 1, "stop.return": 1})
    assert (run.stopped_by, run.score, run.evaluation) == ("stop.return", 1, None)
    (warning,) = [text for text in caplog.messages if "5555" in text]
    assert "rest on training episodes" in warning


def test_episodes_that_dwarf_the_run_are_not_played(tmp_path, caplog):
    run = train(tmp_path, scored("Paid", steps=200, length=10**6, max_episode_steps=10**6))
    assert (run.stopped_by, run.evaluations()) == ("stop.steps", [])
    assert sum("rests on training episodes" in text for text in caplog.messages) == 1


def test_checkpoints_by_step_can_each_be_scored(tmp_path):
    more = {"checkpoint.every_steps": 300, "checkpoint.keep": 9, "stop.updates": 15}
    run = train(tmp_path, scored("Paid", steps=10**6, length=100), more)
    assert (run.stopped_by, run.metrics["updates"]) == ("stop.updates", 15)
    files = sorted(run.path.glob("checkpoints/*"))
    assert [troupe.evaluate(file, 1).env_steps // 300 for file in files] == [0, 1, 2, 3, 3]


def test_on_ray_a_lost_evaluator_is_replaced_and_the_scored_weights_are_left(tmp_path):
    settings = scored("Fragile", steps=10**9) | {"cluster.address": "local", "actors.count": 1}
    settings |= {"eval.env.kwargs.folder": tmp_path, "actors.timeout_s": 3, "stop.return": 1}
    run = train(tmp_path / "run", settings)
    assert (run.stopped_by, run.score) == ("stop.return", 1) and run.metrics["actor_restarts"] >= 2
    saved = RunFolder(run.path).load_checkpoint()
    assert saved.run["env_steps"] == run.evaluation["env_steps"] < run.metrics["env_steps"] / 2
    assert same(saved.weights, weights(run, best=True))
    assert not same(saved.weights, saved.run["weights_in_training"])

    # With a learning rate of nothing, a resume shows which weights it began with.
    frozen = {"cluster.address": "serial", "algorithm.lr": 1e-30, "eval.episodes": 0}
    more = {"stop.return": None, "stop.updates": run.metrics["updates"] + 1}
    resumed = weights(troupe.resume(run.path, frozen | more))["action_head.bias"]
    assert torch.equal(resumed, saved.run["weights_in_training"]["action_head.bias"])


def test_eval_scores_the_current_weights_of_a_live_run(tmp_path):
    settings = {"env.id": "CartPole-v1", "algorithm.name": "a2c", "cluster.address": "serial"}
    process = start(tmp_path, "train", *words(settings), "stop.seconds=200", "out=run")
    folder = RunFolder(tmp_path / "run")
    try:
        wait_until(lambda: any(line["updates"] for line in folder.recent_metrics()))
        steps = lines(folder.path, "metrics")[-1]["env_steps"]
        scoring = start(tmp_path, "eval", "run", "env.kwargs.max_episode_steps=3", "--json")
        result = json.loads(finish(scoring).stdout)
    finally:
        process.terminate()
        finish(process)
    assert result["env_steps"] >= steps > 0 and result["mean"] == 3
    assert checkpoints.load(folder.checkpoints / "00000001.safetensors").run["env_steps"] == 0


def test_a_short_run_of_a_slow_env_closes_with_one_episode():
    settings = tiny("ppo", "Steady", 128, length=10, sleep_s=0.002) | {"eval.episodes": "auto"}
    assert [line["episodes"] for line in train("run", settings).evaluations()] == [1]
