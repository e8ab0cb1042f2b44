"""What is ordinary in an env works, and what is ambiguous is named."""

import random
import re
from typing import TYPE_CHECKING

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import lines, tiny, train
from odd_envs import GlobalDraws, Once, Plain, ShapeSpy, cli, odd, seen

import troupe

if TYPE_CHECKING:
    from decimal import Decimal

SPY = {"algorithm.name": "odd_envs:Spy"}
# One for each way in which actors step envs: by unrolls, into a replay, and by whole episodes
STEPPERS = ["ppo", "dqn", "reinforce", "es"]


def returns(run):
    return [episode["return"] for episode in lines(run.path, "episodes")]


def assert_refused_everywhere(settings, *parts):
    """Both train and doctor exit with 2, and say each of these."""
    for command in ("train", "doctor"):
        result = cli(command, settings=settings)
        assert result.exit_code == 2, result.output
        for part in parts:
            assert part in result.output


@pytest.mark.parametrize(
    "stacking",
    [
        {"env.frame_stack": 3},
        {"env.wrappers": [{"name": "FrameStackObservation", "kwargs": {"stack_size": 3}}]},
    ],
    ids=["key", "wrapper"],
)
@pytest.mark.parametrize("is_nested", [False, True])
def test_frames_of_an_env_that_rewrites_one_array_are_stacked_in_order(stacking, is_nested):
    run = train("run", odd("ppo", "Rewriting", is_nested=is_nested), SPY | stacking)
    assert seen[0]["observations"][:4, 0].tolist() == [[0, 0, 0], [0, 0, 1], [0, 1, 2], [1, 2, 3]]
    env = troupe.make_env(run.path)
    env.reset()
    kept = [env.step(0)[0] for _ in range(3)]
    assert (kept[1]["t"] if is_nested else kept[1]).ravel().tolist() == [0, 1, 2]


def test_observations_from_make_env_stay_as_they_were_given():
    env = troupe.make_env(train("run", odd("ppo", "Rewriting")).path)
    kept = [env.reset()[0], env.step(0)[0], env.step(0)[0]]
    assert np.ravel(kept).tolist() == [0, 1, 2]


@pytest.mark.parametrize("taker", ["env", "wrapper"])
def test_each_env_gets_its_own_copy_of_nested_kwargs(taker):
    kwargs = {"options": {"arena": {"size": 5}, "walls": [1, 2]}}
    wrapped = {"env.wrappers": [{"name": "odd_envs:PoppingWrapper", "kwargs": kwargs}]}
    settings = odd("ppo", "Popping", **kwargs) if taker == "env" else odd("ppo", "Plain") | wrapped
    run = train("run", settings)
    troupe.resume(run.path, {"stop.steps": 200})
    troupe.evaluate(run.path, 2)
    assert len(seen) >= 10 and set(seen) == {(5, 2)}
    assert kwargs == {"options": {"arena": {"size": 5}, "walls": [1, 2]}}


@pytest.mark.parametrize("algorithm", STEPPERS)
@pytest.mark.parametrize("wrap", [lambda env: env, gym.Wrapper], ids=["bare", "wrapped anew"])
def test_a_factory_that_returns_one_env_every_time_is_refused(algorithm, wrap):
    env = Plain()
    with pytest.raises(troupe.InputError, match="same env twice"):
        troupe.train(odd(algorithm, "Plain"), env=lambda: wrap(env))


@pytest.mark.parametrize(
    ("pixel", "dtype", "key"),
    [(0.5, "float32", None), (0.25, "float64", "camera"), (300, "int64", None)],
)
def test_pixels_that_do_not_fit_a_uint8_space_are_refused_with_both_dtypes(pixel, dtype, key):
    settings = odd("ppo", "Picture", pixel=pixel, dtype=dtype, key=key)
    assert_refused_everywhere(settings, "uint8", dtype, str(pixel), key or "observation")


def test_whole_pixels_of_another_dtype_arrive_unchanged():
    train("run", odd("ppo", "Picture", pixel=200, dtype="float64"), SPY)
    assert seen[0]["observations"].unique().tolist() == [200]


@pytest.mark.parametrize(("offset", "spread"), [(1.7e9, 1), (-4e6, 0.01)])
def test_a_feature_that_float32_cannot_resolve_is_named(caplog, offset, spread):
    settings = odd("ppo", "Timestamp", 200, offset=offset, spread=spread)
    train("run", settings)
    assert re.findall(r"(observation\S*) is about .* float32", caplog.text) == ["observation[1]"]
    doctor = cli("doctor", settings=settings)
    assert doctor.exit_code == 2 and "observation[1]" in doctor.stdout


def test_a_large_feature_that_float32_resolves_gets_no_warning(caplog):
    train("run", odd("ppo", "Timestamp", 200, offset=1.7e9, spread=1e6))
    assert "float32" not in caplog.text


@pytest.mark.parametrize("taker", ["env", "wrapper"])
def test_tuples_and_arrays_from_python_keep_their_types_through_a_resume(taker):
    kwargs = {"goal": (3, 4), "map": {"doors": [(0, "a"), ()]}, "gains": np.int16([[1, 2]])}
    wrapped = {"env.wrappers": [{"name": "odd_envs:KeepingWrapper", "kwargs": kwargs}]}
    settings = odd("ppo", "Keeping", **kwargs) if taker == "env" else odd("ppo", "Plain") | wrapped
    run = train("run", settings)
    troupe.resume(run.path, {"stop.steps": 200})
    troupe.evaluate(run.path, 1)
    troupe.make_env(run.path)
    troupe.train(run.path / "config.yaml", {"out": "again"})
    assert len(seen) >= 14
    for given in seen:
        assert (given["goal"], given["map"]) == ((3, 4), {"doors": [(0, "a"), ()]})
        assert (given["gains"].dtype, given["gains"].tolist()) == (np.int16, [[1, 2]])
    assert not list(run.path.glob("best-*"))


@pytest.mark.parametrize(
    ("shape", "channels", "read_as"),
    [
        ((8, 8, 111), None, (111, 8, 8)),
        ((20, 8, 8), None, (20, 8, 8)),
        ((64, 20, 20), None, (64, 20, 20)),
        ((20, 20, 64), None, (64, 20, 20)),
        ((20, 24, 3), None, (3, 20, 24)),
        ((12, 16, 20), "last", (20, 12, 16)),
        ((20, 16, 12), "first", (20, 16, 12)),
    ],
)
def test_two_equal_axes_are_the_picture_unless_a_key_settles_it(caplog, shape, channels, read_as):
    settings = odd("ppo", "Picture", shape=shape) | {"network.name": "odd_envs:ShapeSpy"}
    run = train("run", settings, {"network.image_channels": channels} if channels else {})
    troupe.resume(run.path, {"stop.steps": 150})
    assert set(seen) == {read_as}
    assert "{1}x{2} with {0} channels".format(*read_as) in caplog.text


@pytest.mark.parametrize("algorithm", [*STEPPERS, "pqn", "a3c"])
@pytest.mark.parametrize("env", ["LateMask", "MaskMethod"])
def test_a_mask_that_reset_does_not_give_is_still_obeyed(algorithm, env):
    run = train("run", odd(algorithm, env, 150))
    assert set(returns(run)) == {0}
    assert troupe.evaluate(run.path, 8).mean == 0


def test_a_mask_method_is_found_below_wrappers_and_make_env_puts_it_in_the_info():
    wrapped = {"env.wrappers": ["RecordEpisodeStatistics"], "env.frame_stack": 2}
    run = train("run", odd("ppo", "MaskMethod", max_episode_steps=3), wrapped)
    assert set(returns(run)) == {0}
    env = troupe.make_env(run.path)
    env.reset(seed=0)
    assert list(env.step(0)[4]["action_mask"]) == env.unwrapped.action_masks()


@pytest.mark.parametrize(("algorithm", "other"), [("ppo", "action_probs"), ("pqn", "q_values")])
def test_a_policy_that_trained_with_masks_refuses_to_act_without_one(algorithm, other):
    policy = troupe.load_policy(train("run", tiny(algorithm, "Masked", 64)).path)
    observation = np.ones(2, np.float32)
    for ask in (policy.act, getattr(policy, other)):
        with pytest.raises(troupe.InputError, match=r'info\["action_mask"\]'):
            ask(observation)
    assert [policy.act(observation, mask) for mask in np.eye(3, dtype=bool)] == [0, 1, 2]


@pytest.mark.parametrize(
    ("lengths", "envs", "episodes"), [([1, 10], 4, 100), ([1, 10], 32, 100), ([1, 2, 9], 3, 30)]
)
def test_each_env_plays_an_equal_share_of_an_evaluation(lengths, envs, episodes):
    more = {"env.index_kwarg": "index", "actors.envs": envs}
    run = train("run", odd("ppo", "Uneven", lengths=lengths), more)
    assert troupe.evaluate(run.path, episodes).mean == np.mean(lengths)


@pytest.mark.parametrize(
    ("algorithm", "generator"), [("ppo", "numpy"), ("es", "python"), ("dqn", "torch")]
)
def test_a_seed_repeats_an_env_that_draws_from_a_global_generator(algorithm, generator):
    settings = odd(algorithm, "GlobalDraws", 200, generator=generator)
    runs = []
    for name, seed in (("first", 1), ("again", 1), ("other", 2)):
        GlobalDraws.DRAWS[generator]()
        runs.append(train(name, settings, {"seed": seed}))
    assert returns(runs[0]) == returns(runs[1]) != returns(runs[2])
    first, again, other = (troupe.evaluate(runs[0].path, 4, seed).returns for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("generator", GlobalDraws.DRAWS)
def test_actors_and_resumes_never_repeat_each_others_global_draws(generator):
    run = train("run", odd("ppo", "GlobalDraws", 300, generator=generator), {"actors.count": 2})
    troupe.resume(run.path, {"stop.steps": 600})
    assert len(set(returns(run))) == len(returns(run)) > 100


@pytest.mark.parametrize("generator", GlobalDraws.DRAWS)
def test_the_callers_generators_are_left_as_they_were(generator):
    def draw_after(call):
        random.seed(5), np.random.seed(5), torch.manual_seed(5)
        call()
        return GlobalDraws.DRAWS[generator]()

    settings = odd("ppo", "GlobalDraws", generator=generator)
    calls = {
        "train": lambda: train("run", settings),
        "resume": lambda: troupe.resume("run", {"stop.steps": 200}),
        "evaluate": lambda: troupe.evaluate("run", 2),
        "load_policy": lambda: troupe.load_policy("run"),
        "sweep": lambda: troupe.sweep(settings, seeds=1),
    }
    untouched = draw_after(lambda: None)
    assert [name for name, call in calls.items() if draw_after(call) != untouched] == []


@pytest.mark.parametrize(("length", "flags"), [(99, 1), (3, 1), (99, 2), (4, 2)])
def test_reinforce_learns_the_same_values_from_step_copies_as_from_single_envs(length, flags):
    """The time limit is 4 steps. Only an episode that it cuts off has a future."""
    settings = odd("reinforce", "Plain", 300, length=length, flags=flags)
    values = []
    for env in ("OneCopy-v0", "Copies-v0"):
        run = train(env, settings, {"env.id": f"odd_envs:{env}"})
        values.append(troupe.load_policy(run.path).value(np.ones(2, np.float32)))
    assert "step_copies" in seen
    assert values[1] == pytest.approx(values[0], rel=1e-4)


@pytest.mark.parametrize("algorithm", STEPPERS)
def test_nested_info_keys_are_logged_and_a_misspelt_one_is_named_once(caplog, algorithm):
    run = train(
        "run", odd(algorithm, "Reporting", 150), {"env.info_keys": ["stats.laps.best", "wn"]}
    )
    assert lines(run.path, "episodes")[0]["info"] == {"stats.laps.best": 4}
    assert run.metrics["info/stats.laps.best"] == 4
    (warning,) = (message for message in caplog.messages if "'wn'" in message)
    assert "won" in warning
    assert troupe.evaluate(run.path, 2).info == {"stats.laps.best": 4}


@pytest.mark.parametrize(
    ("wrapper", "given", "wanted"),
    [("ReshapeObservation", [4], [2, 2]), ("ResizeObservation", [8, 8], [2, 2])],
)
def test_a_wrapper_that_demands_a_tuple_takes_a_list(wrapper, given, wanted):
    if wrapper == "ResizeObservation":
        pytest.importorskip("cv2")
    wrappers = {"env.wrappers": [{"name": wrapper, "kwargs": {"shape": wanted}}], "out": "run"}
    assert cli("train", settings=odd("ppo", "Picture", shape=given) | wrappers).exit_code == 0
    assert troupe.make_env("run").reset()[0].shape == (2, 2)


@pytest.mark.parametrize(
    ("algorithm", "field", "value"),
    [
        *((algorithm, "terminated", "true array") for algorithm in STEPPERS),
        ("ppo", "truncated", "true array"),
        ("ppo", "terminated", "true list"),
        ("ppo", "terminated", "one"),
        ("ppo", "terminated", "tensor"),
        ("ppo", "reward", "tensor"),
    ],
)
def test_a_flag_or_reward_may_come_in_an_array_of_one(algorithm, field, value):
    run = train("run", odd(algorithm, "Returning", 150, field=field, value=value))
    assert (set(returns(run)), run.metrics["actor_restarts"]) == ({4}, 0)
    assert troupe.evaluate(run.path, 3).lengths == [4, 4, 4]


@pytest.mark.parametrize(
    ("algorithm", "field", "value", "shown"),
    [
        *((algorithm, "observation", "row", "(1, 2)") for algorithm in STEPPERS),
        ("ppo", "observation", "none", "None"),
        ("ppo", "observation", "longer", "(3,)"),
        ("ppo", "reward", "none", "None"),
        ("ppo", "terminated", "pair", "[ True, False]"),
        ("ppo", "truncated", "text", "'False'"),
        ("ppo", "info", "one", "is 1"),
    ],
)
def test_a_wrong_value_is_named_with_its_field_and_call(algorithm, field, value, shown):
    settings = odd(algorithm, "Returning", field=field, value=value)
    assert_refused_everywhere(settings, "in step", field, shown)


def annotated_factory(price: Decimal | None = None) -> Plain:
    return Plain()


class AnnotatedNetwork(ShapeSpy):
    def __init__(self, shape, price: Decimal | None = None):
        super().__init__(shape)


class AnnotatedWrapper(gym.Wrapper):
    def __init__(self, env, price: Decimal | None = None):
        super().__init__(env)


@pytest.mark.parametrize(
    "part",
    [
        {"env.id": f"{__name__}:annotated_factory"},
        {"network.name": f"{__name__}:AnnotatedNetwork"},
        {"env.wrappers": [f"{__name__}:AnnotatedWrapper"]},
    ],
    ids=["factory", "network", "wrapper"],
)
def test_annotations_may_name_what_only_a_type_checker_imports(part):
    assert troupe.evaluate(train("run", odd("ppo", "Plain"), part).path, 1).mean == 4


@pytest.mark.parametrize("episodes", [1, 5])
def test_a_simulator_that_starts_once_in_a_process_gets_a_score(episodes):
    run = train("run", odd("ppo", "Plain")).path
    result = troupe.evaluate(run, episodes, env=Once)
    assert result.returns == [4] * episodes


def test_a_simulator_that_starts_once_in_a_process_trains_serially_and_passes_doctor():
    settings = odd("ppo", "Once") | {"actors.envs": 1}
    assert cli("train", settings=settings | {"out": "run"}).exit_code == 0
    seen.clear()
    assert "Mean return 4.00" in cli("eval", "run", "--episodes", 1).stdout
    seen.clear()
    assert cli("doctor", settings=settings).exit_code == 0


def test_a_text_field_is_named_with_a_wrapper_that_drops_it():
    settings = odd("ppo", "Mission")
    assert_refused_everywhere(settings, "'mission'", "FilterObservation")
    advice = re.search(r"env\.wrappers=\[.*\]", cli("train", settings=settings).output)[0]
    assert cli("train", advice, settings=settings).exit_code == 0
