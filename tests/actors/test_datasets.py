"""Reading and writing Minari datasets."""

import json
import tracemalloc
from pathlib import Path

import minari
import numpy as np
import pytest
from demonstrations import episode, write
from gymnasium import spaces
from helpers import command, tiny, train
from hypothesis import given
from hypothesis import strategies as st
from plain_envs import Camera
from tiny_envs import Choices, Cue, Steady

import troupe
from actors.spaces.actions import ActionCodec
from actors.spaces.descriptions import describe_actions, describe_observations
from actors.spaces.observations import ObservationCodec
from cluster.config.validation import validate
from cluster.run.resolution import resolve
from learner.sources import dataset as source
from troupe.experiments import override
from troupe.remote.inputs import folders_to_send

BC = tiny("bc", "Steady") | {"data.path": "shown"}


def rows(*values):
    return np.float32(values)[:, None].repeat(2, 1)


def sampler(settings=BC):
    setup = resolve(override({}, settings)).setup
    return source.DatasetSampler(setup.dataset, setup.new_policy(), 0)


@pytest.mark.parametrize("end", ["terminations", "truncations", None])
def test_no_step_crosses_from_one_episode_into_the_next(end):
    write(
        "shown", Steady(), [episode(rows(0, 1, 2), [0, 1], [5, 7], end), episode(rows(10, 11), [0])]
    )
    batch = sampler().batch(0, 200, whole=True)
    columns = (
        batch["observations"][:, 0],
        batch["actions"],
        batch["next_observations"][:, 0],
        batch["terminated"],
    )
    found = set(zip(*(each.tolist() for each in columns), strict=True))
    assert found == {(0, 0, 1, False), (1, 1, 2, end == "terminations"), (10, 0, 11, True)}
    assert resolve(override({}, BC)).setup.dataset.mean_return == 6.5


@pytest.mark.parametrize(
    ("flawed", "message"),
    [
        (episode(rows(0, 1), [0, 1]), "observations has 2 entries for 2 actions"),
        (episode(rows(0, np.nan, 2), [0, 1]), "observations holds a NaN or an infinity at step 1"),
        (
            episode(rows(0, 1, 2), [0, 1], [1, np.inf]),
            "rewards holds a NaN or an infinity at step 1",
        ),
        (episode(rows(0, 1, 2), [0, 1], [1]), "rewards has 1 entries for 2 actions"),
        (episode(rows(0, 1, 2), [0, 2]), "actions, 2 lies outside"),
        (episode(rows(0, 1, 2), [0, np.nan]), "actions, one is not finite"),
        (episode(np.zeros((3, 5)), [0, 1]), r"observations has the shape \(5,\)"),
        (
            episode(rows(0, 1, 2), [0, 1], truncations=np.array([True, False])),
            "truncations is true before",
        ),
    ],
)
def test_a_flawed_episode_is_refused_by_number_and_field(flawed, message):
    write("shown", Steady(), [episode(rows(0, 1), [0]), flawed])
    with pytest.raises(troupe.InputError, match=f"episode 1 of shown, .*{message}"):
        train("run", BC)
    assert not Path("run").exists()


def test_a_dataset_that_is_missing_empty_cut_short_or_of_other_spaces_is_refused():
    def refusal(path, more=None):
        with pytest.raises(troupe.InputError) as error:
            train("run", BC | {"data.path": path}, more)
        return str(error.value)

    assert "no Minari dataset at mujoco/hopper/expert-v0" in refusal("mujoco/hopper/expert-v0")
    assert "has no episodes" in refusal(write("empty", Steady(), []))
    whole = write("whole", Steady(), [episode(rows(0, 1), [0])] * 30)
    assert "space of actions in whole differs" in refusal(
        whole, {"env.id": "tiny_envs:Thirteen-v0"}
    )
    assert "space of observations in whole differs" in refusal(whole, {"env.id": "CartPole-v1"})
    assert "only evaluation can score it" in refusal(whole, {"stop.return": 1})
    assert "bc has no actors" in refusal(whole, {"actors.count": 2})
    file = Path("whole/data/main_data.hdf5")
    file.write_bytes(file.read_bytes()[:-5000])
    assert "cut short" in refusal(whole)
    with pytest.raises(troupe.InputError, match=r"Set data\.path"):
        train("run", tiny("bc", "Steady"))
    with pytest.raises(troupe.InputError, match="would be ignored by ppo"):
        train("run", tiny("ppo", "Steady"), {"data.path": whole})
    assert not Path("run").exists()


def test_an_action_that_the_arrow_format_has_dropped_is_missed():
    whole, short = episode(rows(0, 1, 2), [0, 1]), episode(rows(0, 1), [0, 1])
    assert sampler(BC | {"data.path": write("whole", Steady(), [whole], "arrow")}).total_steps == 2
    with pytest.raises(troupe.InputError, match=r"episode 1 of short, actions should have 2"):
        sampler(BC | {"data.path": write("short", Steady(), [whole, short], "arrow")})


def test_jpegs_can_be_cloned_but_would_give_the_expert_away():
    camera = {"env.id": "plain_envs:Camera", "env.kwargs": {"space": "box"}, "data.path": "shown"}
    write("shown", env := Camera("box"), [episode(env.views[:3], [0, 1])])
    assert sampler(BC | camera).batch(0, 2)["observations"].shape == (2, 3, 64, 64)
    with pytest.raises(troupe.InputError, match="JPEGs"):
        train("run", tiny("gail", "Steady") | camera)


def test_a_short_episode_gets_only_its_share_of_the_draws(monkeypatch):
    monkeypatch.setattr(source, "_GROUP_STEPS", 500)
    write("shown", Steady(), [episode(np.full((n + 1, 2), n, "f"), [0] * n) for n in (900, 100)])
    drawing = sampler()
    drawn = [drawing.batch(n, 20)["observations"][0, 0] for n in range(400)]
    assert drawn.count(100) == 40


def test_only_datasets_and_the_checkpoints_of_runs_go_to_a_cluster():
    def sent(**more):
        settings = tiny("dagger", "Steady") | {"algorithm.expert": "run", "data.path": "shown"}
        return folders_to_send(validate(override({}, settings | more)))

    write("shown", Steady(), [])
    Path("run/checkpoints").mkdir(parents=True)
    assert {name: filters[-1:] for name, (_, filters) in sent().items()} == {
        "run": ("--exclude=*",),
        "shown": (),
    }
    assert sent(data={"path": "/mounted/there"}).keys() == {"run"}
    with pytest.raises(troupe.InputError, match="no run folder"):
        sent(algorithm={"expert": "."})
    with pytest.raises(troupe.InputError, match="every learner reads it"):
        sent(learner={"count": 2})


def test_the_env_that_a_dataset_names_is_never_imported():
    Path("trap.py").write_text("open('sprung', 'w')")
    file = Path(write("shown", Steady(), [episode(rows(0, 1), [0])]), "data/metadata.json")
    spec = json.dumps({"id": "Trap-v0", "entry_point": "trap:Env", "additional_wrappers": []})
    metadata = json.loads(file.read_text()) | {"env_spec": spec}
    file.write_text(json.dumps(metadata))
    assert sampler().total_steps == 1
    del metadata["action_space"]
    file.write_text(json.dumps(metadata))
    with pytest.raises(troupe.InputError, match="does not state its"):
        sampler()
    assert not Path("sprung").exists()


def test_a_large_dataset_is_drawn_evenly_through_bounded_memory(monkeypatch):
    monkeypatch.setattr(source, "_GROUP_STEPS", 4000)
    peaks = []
    for name, count in (("small", 4), ("large", 40)):
        write(
            name, Steady(), [episode(np.full((1001, 2), n, "f"), [0] * 1000) for n in range(count)]
        )
        drawing = sampler(BC | {"data.path": name})
        tracemalloc.start()
        counts = sum(
            np.bincount(drawing.batch(n, 500)["observations"][:, 0].int(), minlength=count)
            for n in range(8 * count)
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert counts == pytest.approx([4000] * count, rel=0.1)
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.parametrize(
    ("env", "kwargs"), [("Cue", {"space": "nested"}), ("Choices", {}), ("Masked", {})]
)
def test_a_recording_is_what_the_env_gave_and_can_be_cloned(env, kwargs, monkeypatch):
    run = train("run", tiny("ppo", env, 1500, **kwargs), {"algorithm.lr": 1e-3})
    scores = troupe.record(run.path, "home/mine/shown-v2", episodes=30)
    monkeypatch.setenv("MINARI_DATASETS_PATH", "home")
    dataset, again = minari.load_dataset("mine/shown-v2"), troupe.make_env(run.path)
    assert [each.rewards.sum() for each in dataset] == scores
    (about,), first = dataset.storage.get_episode_metadata([7]), dataset[7]
    codec = ObservationCodec(describe_observations(again.observation_space))
    seen = codec.encode(first.observations, len(first) + 1)[:1]
    assert np.array_equal(seen, codec.encode_each([again.reset(seed=about["seed"])[0]]))
    cloned = train(
        "bc", tiny("bc", env, 3000, **kwargs), {"data.path": "mine/shown-v2", "algorithm.lr": 2e-3}
    )
    assert troupe.evaluate(cloned.path, 30).returns == troupe.evaluate(run.path, 30).returns


def test_the_command_records_pixels_without_loss_and_overwrites_nothing(tmp_path):
    noise = {"env.id": "plain_envs:Camera", "env.kwargs": {"space": "box"}, "network.hidden": [4]}
    run = train("run", tiny("ppo", "Steady", 64) | noise)
    views = troupe.make_env(run.path).unwrapped.views
    troupe.record(run.path, "shown", episodes=1, max_length=5)
    (first,) = minari.MinariDataset("shown/data")
    assert np.array_equal(first.observations, views[:6]) and first.truncations.tolist() == [
        0
    ] * 4 + [1]
    plain = train("plain", tiny("ppo", "Steady", 64))
    refused = command(tmp_path, "record", plain.path, "shown")
    assert (refused.returncode, "exists already" in refused.stderr) == (2, True)
    done = command(tmp_path, "record", plain.path, "more", "env.kwargs.length=2", "--episodes", 3)
    assert (done.stdout, minari.MinariDataset("more/data").total_steps) == ("more\n", 6)


@given(st.integers(0, 999), st.sampled_from(sorted(Cue.SPACES.keys() - {"text"})))
def test_decoding_undoes_encoding(seed, name):
    (space := Cue.SPACES[name][0]).seed(seed)
    codec, seen = (
        ObservationCodec(describe_observations(space), 5),
        [space.sample() for _ in range(3)],
    )
    for found, due in zip(codec.decode_each(codec.encode_each(seen)), seen, strict=True):
        assert found in space
        assert spaces.flatten(space, found) == pytest.approx(spaces.flatten(space, due), rel=1e-6)


@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize(
    "space",
    [
        *(Choices.SPACES[name][0] for name in ("multi", "binary")),
        spaces.Discrete(3, start=5),
        spaces.Box(np.float32([[1, -np.inf, 2]]), np.float32([[5, np.inf, np.inf]])),
    ],
)
def test_encoding_an_action_undoes_decoding(space, joint):
    space.seed(0)
    codec, actions = ActionCodec(describe_actions(space), joint), [space.sample() for _ in range(9)]
    np.testing.assert_allclose(codec.decode(codec.encode(actions)), actions, rtol=1e-6)
