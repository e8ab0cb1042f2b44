"""What comes after training: scores, the best policy, videos and ONNX files."""

from pathlib import Path

import av
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from helpers import lines, make_policy, tiny, train
from PIL import Image
from tiny_envs import Choices, Cue, Steady

import troupe
from actors.evaluation.onnx_export import export_policy
from actors.evaluation.scoring import confidence_interval
from actors.evaluation.trained_policy import TrainedPolicy
from learner import checkpoints


@pytest.mark.parametrize("count", [2, 3, 4, 30])
def test_the_interval_holds_the_true_mean_95_times_in_100(count):
    samples = np.random.default_rng(0).normal(7, 3, (4000, count))
    held = [low < 7 < high for low, high in map(confidence_interval, samples)]
    assert np.mean(held) == pytest.approx(0.95, abs=0.012)


def test_the_best_policy_outlives_a_decline_and_a_resume():
    run = train("run", tiny("ppo", "OffsetActions", 1000, length=1))
    earned = checkpoints.load(run.path / "best.safetensors").run["score"]

    class Spoiled(type(troupe.make_env("run").unwrapped)):
        def pay(self, action):
            return -5.0 * (action == 6) - 1

    scores = troupe.resume("run", {"stop.steps": 5000}, env=Spoiled).metrics
    assert (earned, scores["return_mean"] < 0) == (1, True)
    assert [troupe.load_policy("run", best=best).act(np.ones(2)) for best in (True, False)] == [
        6,
        5,
    ]
    assert [troupe.evaluate("run", 2, best=best).mean for best in (True, False)] == [1, 0]


def test_an_atari_score_is_human_normalised_and_filmed_in_colour():
    env = {"id": "ALE/Pong-v5", "atari": {"frame_size": 20, "max_frames": 400}}
    train("run", tiny("impala", "Steady", 1), {"env": env})
    result = troupe.evaluate("run", 2, video="clips/pong.mp4")
    assert result.human_normalized == pytest.approx((result.mean + 20.7) / 35.3)
    with av.open("clips/pong.mp4") as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    assert np.shape(frames) == (result.lengths[0] + 1, 210, 160, 3)
    red, _, blue = frames[-1][100, 40].tolist()
    assert red > blue + 80


def test_a_gif_shows_the_first_episode_and_a_bad_target_costs_nothing(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    train("run", tiny("ppo", "Steady", 1), {"env.id": "CartPole-v1"})
    result = troupe.evaluate("run", 1, video="pole.gif")
    assert Image.open("pole.gif").n_frames == pytest.approx(result.lengths[0], abs=2)
    assert (result.interval, result.human_normalized) == (None, None)
    before = Path("pole.gif").read_bytes()
    with pytest.raises(troupe.InputError, match=r"ends in \.mp4 or \.gif"):
        troupe.evaluate("run", video="pole.avi")
    train("blind", tiny("ppo", "Steady", 1), {"env.id": lambda: Steady()})
    with pytest.raises(troupe.InputError, match="no render"):
        troupe.evaluate("blind", video="pole.gif", env=lambda: Steady())
    assert Path("pole.gif").read_bytes() == before
    assert len(lines("run", "metrics")) and not list(Path().glob(".troupe-*"))


def feed(value, name="obs"):
    if not isinstance(value, dict | tuple):
        return {name: np.asarray(value)[None]}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, part in parts for k, v in feed(part, f"{name}.{key}").items()}


HALF_BOUNDED = spaces.Box(np.float32([[10, 0]]), np.float32([[14, np.inf]]))
# As two stacked frames of an env whose mask has a part for each axis of its actions
STACKED = spaces.Dict(
    {
        "x": spaces.MultiDiscrete([[2], [3]]),
        "action_mask": spaces.Tuple([spaces.MultiBinary([2, 3])] * 2),
    }
)


@pytest.mark.parametrize(
    ("network", "observations", "actions", "more"),
    [
        ("small_cnn", Cue.SPACES["nested"][0], HALF_BOUNDED, {"lstm_size": 4}),
        (
            "custom_parts:Wide",
            Cue.SPACES["image"][0],
            spaces.Discrete(4, start=5),
            {"masked": True},
        ),
        ("mlp", STACKED, spaces.MultiDiscrete([3, 3]), {"head": "q", "masked": True}),
        ("mlp", Cue.SPACES["tuple"][0], Choices.SPACES["multi"][0], {"head": "direct"}),
    ],
)
def test_the_export_acts_as_the_loaded_policy_does(network, observations, actions, more):
    policy, rng = make_policy(network, observations, actions, **more), np.random.default_rng(0)
    policy.flat += 0.1 * torch.randn(len(policy.flat), generator=torch.manual_seed(0))
    observations.seed(0)
    seen = [observations.sample() for _ in range(30)]
    policy.normalizer.update(policy.measure(policy.observations.encode_each(seen)))
    export_policy(policy, Path("policy.onnx"))
    assert [path.name for path in Path().iterdir()] == ["policy.onnx"]
    session, loaded = onnxruntime.InferenceSession("policy.onnx"), TrainedPolicy(policy)
    names, state, chosen = [each.name for each in session.get_inputs()], np.zeros((1, 8), "f"), []
    for observation in seen:
        for part in observation["action_mask"] if observations is STACKED else ():
            part[-1, rng.integers(3)] = 1
        mask = np.roll([True, True, False, False], rng.integers(4)) if "mask" in names else None
        inputs = feed(observation) | {"mask": np.array([mask]), "state": state}
        action, *states = session.run(None, {name: inputs[name] for name in names})
        state = states[0] if states else state
        assert action[0] == pytest.approx(loaded.act(observation, mask), abs=1e-3)
        assert actions.contains(action[0])
        chosen.append(action)
    assert len(np.unique(chosen, axis=0)) > 1
