"""Reading experiments, and refusing bad ones by name."""

import importlib.util
import sys
from pathlib import Path

import gymnasium
import pytest

import troupe
from cluster.run import resources
from cluster.run.resolution import resolve
from troupe import experiments
from troupe.recipes import recipes

CLEAN = """env: {id: CartPole-v1}
algorithm:
  name: ppo
  lr: 1e-4
stop: {steps: 1e3}
"""


def resolved(text=CLEAN, *words):
    path = Path("my expérience.yaml")
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    tree = experiments.override(experiments.load(path)[0], experiments.parse_overrides(words))
    return resolve(tree).experiment


def test_numbers_are_read_as_people_write_them():
    experiment = resolved()
    assert (experiment.algorithm.lr, experiment.stop.steps) == (0.0001, 1000)
    assert resolved(CLEAN, "stop.steps=2_000", "out=1e3 #2").model_dump()["stop"]["steps"] == 2000
    assert resolved(CLEAN, "out=1e3 #2").out == "1e3 #2"
    assert resolved(CLEAN + "out: 2027-01-02").out == "2027-01-02"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("1e3", "1_000"),
        "---\n" + CLEAN + "network:\n  # name: nature\n",
        "env.id: CartPole-v1\nalgorithm.name: ppo\nalgorithm: {lr: 0.0001}\nstop.steps: 1000",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(text):
    assert resolved(text) == resolved()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("  lr", "\tlr"), "line 4: .*tab"),
        (f"```yaml\n{CLEAN}```", "line 1: .*Markdown"),
        (CLEAN.replace("name: ", "name:\xa0"), "no-break space"),
        (CLEAN + "env: {id: Acrobot-v1}", 'line 6: .*duplicate key "env"'),
        (CLEAN.replace("1e3", "1,000"), "line 5: a comma"),
        (CLEAN.replace("1e-4", "0,001"), "line 4: a comma"),
        (CLEAN + "#" * 1_000_000, "over 1,000,000 bytes"),
        ("a: " + "[" * 5000, "32 levels"),
        ("a: &a [*a]", "over the limit"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60)),
            "limit",
        ),
        ("a: !!python/object/apply:os.getcwd []", "line 1"),
        ("- ppo", "keys and values"),
        ("# é\n".encode("latin-1") + CLEAN.encode(), "not UTF-8"),
    ],
    ids=range(13),
)
def test_a_malformed_file_is_refused_with_its_cause(text, message):
    with pytest.raises(troupe.InputError, match=message):
        resolved(text)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("algorithm.lr=fast", "algorithm.lr is 'fast', but should be a valid number"),
        ("algorithm.lr=.nan", "algorithm.lr .* finite"),
        ("algorithm.gama=0.9", "algorithm.gama .* Did you mean algorithm.gamma"),
        ("gamma=0.9", "Did you mean algorithm.gamma"),
        ("stop.retrun=1", "Did you mean stop.return"),
        ("env.atari.clip_rewards=true", "Did you mean env.clip_rewards"),
        ("algorithm.q_lambda=0.5", "ignored by ppo; it belongs to pqn"),
        ("replay.capacity=1e6", "ppo uses no replay. Remove replay.capacity"),
        ("algorithm.name=impalla", "Did you mean impala"),
        ("actors.count=0", "actors.count is 0, but ppo needs at least one"),
        ("actors.count=true", "actors.count is True"),
        ("actors.envs=2.5", "actors.envs is 2.5"),
        ("actors=4", "actors is 4, but should be a section"),
        ("stop.steps=null", "never end"),
        ("env.id=CartPol-v1", "Did you mean: `CartPole`"),
        ("env.id=ALE/Pongg-v5", "Did you mean: `Pong`"),
        ("env.id=no_module:Env-v0", "cannot import no_module"),
        ("env.kwargs.gravity=3", "env.kwargs: .*'gravity'"),
        ("env.atari.frame_size=42", "env.atari would be ignored"),
        ("env.id=ALE/Pong-v5 env.kwargs.frameskip=1", "Use env.atari"),
        ("env.id=ALE/Pong-v5 env.atari.frame_size=20 network.name=nature", "larger images"),
        ("env.id=ALE/Pong-v5 network.name=nature network.hidden=[8]", "hidden would be ignored"),
        ("network.name=nature", "needs images of 36 pixels"),
        ("env.id=Pendulum-v1 algorithm.name=pqn", "pqn needs Discrete actions"),
        ("env.id=tiny_envs:Choices-v0 env.kwargs.space=dict", "acts in Dict"),
        ("env.id=tiny_envs:Cue-v0 env.kwargs.space=text", "Text"),
        ("learner.device=cuda:99", "needs that CUDA GPU"),
        ("learner.device=gpu", "auto, cpu, cuda"),
        ("cluster.address=seriall", "local, serial"),
        ("env.backend=envpool env.id=Acrobott-v1", "nearest are Acrobot-v1"),
        ("env.backend=envpool env.kwargs.num_envs=3", "takes no num_envs"),
        ("env.backend=envpool env.id=ALE/Pong-v5", "already runs in C"),
        ("stop.steps", "Write key=value"),
    ],
)
def test_a_bad_setting_is_refused_by_name(words, message):
    with pytest.raises(troupe.InputError, match=message):
        resolved(CLEAN, *words.split())


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("algorithm.population=7", "^algorithm.population is 7, but mirrored"),
        ("algorithm.sigma=0", "algorithm.sigma is 0, but should be greater than 0"),
        ("algorithm.noise_size=1000", r"algorithm.noise_size \(1,000\) must exceed .* 4,610"),
        ("algorithm.gamma=0.9", "ignored by es"),
        ("env.clip_rewards=true", "env.clip_rewards would be ignored"),
    ],
)
def test_a_bad_search_is_refused_by_name(word, message):
    with pytest.raises(troupe.InputError, match=message):
        resolved(recipes()["cartpole-es"].read_text(), word)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("replay.capacity=100 replay.min_size=101", r"min_size \(101\) exceeds replay.capacity"),
        ("replay.capcity=100", "Did you mean replay.capacity"),
        ("replay.store=memory replay.redis_url=redis://127.0.0.1", "redis_url would be ignored"),
        ("replay.shards=1 replay.redis_url=[unix:///a,unix:///b]", "2 servers for 1 shards"),
        ("replay=redis://:word@127.0.0.1", "replay is 'redis://127.0.0.1', but"),
        ("algorithm.epsilon_end=0.1", "ignored by apex; it belongs to .*dqn"),
        ("env.id=Pendulum-v1", "apex needs Discrete actions"),
    ],
)
def test_a_bad_replay_is_refused_by_name(words, message):
    with pytest.raises(troupe.InputError, match=message):
        resolved(recipes()["cartpole-apex"].read_text(), *words.split())


def test_dqn_takes_the_papers_settings_on_atari():
    experiment = resolved(recipes()["pong-dqn"].read_text())
    dqn, replay = experiment.algorithm, experiment.replay
    steps_per_update = dqn.batch_size / dqn.samples_per_insert
    assert (steps_per_update, steps_per_update * dqn.target_every, dqn.lr) == (4, 10_000, 0.00025)
    assert (replay.capacity, replay.min_size, experiment.network.name) == (10**6, 50_000, "nature")


@pytest.mark.parametrize(
    ("extra", "module", "recipe"),
    [("mujoco", "mujoco", "swimmer-es"), ("box2d", "Box2D", "lunarlander-ppo")],
)
def test_a_missing_simulator_names_the_extra(extra, module, recipe, monkeypatch):
    for name in [name for name in sys.modules if name.startswith(f"gymnasium.envs.{extra}")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(troupe.InputError, match=rf"pip install '\.\[{extra}\]'"):
        resolve(experiments.load(recipe)[0])


def test_an_unknown_recipe_suggests_the_nearest():
    with pytest.raises(troupe.InputError, match="Did you mean pong"):
        troupe.train("pnog")


@pytest.mark.parametrize("cores", [1, 2, 8, 64])
def test_the_batch_is_the_same_on_any_machine(cores, monkeypatch):
    monkeypatch.setattr(resources, "cpu_count", lambda: cores)
    experiment = resolved()
    actors, algorithm = experiment.actors, experiment.algorithm
    assert algorithm.batch_steps % (actors.envs * algorithm.unroll) == 0  # It is whole packets.


@pytest.mark.parametrize("name", recipes())
def test_every_recipe_resolves(name):
    historic = {"td-gammon": "backgammon-td_lambda", "alphago": "connectfour-alphazero"}
    historic["cartpole-boxes"] = "cartpole-menace"
    task, _, algorithm = historic.get(name, name).partition("-")
    tree = experiments.load(name)[0]
    if task == "lunarlander" and not importlib.util.find_spec("Box2D"):
        # Box2D needs a compiler, so the recipe's other settings are tried on an env without it.
        assert tree["env"]["id"] in gymnasium.registry
        task, tree = "cartpole", experiments.override(tree, {"env.id": "CartPole-v1"})
    if "data" in tree or "expert" in tree["algorithm"]:  # As the recipe's comment says
        quick = {"cluster.address": "serial", "stop": {"updates": 1}, "eval.episodes": 0}
        quick |= {"actors.envs": 16, "replay.min_size": 1} if name == "alphago" else {}
        expert = troupe.train(task, quick | {"out": f"runs/{task}-expert"})
        troupe.record(expert.path, f"data/{task}", episodes=2)
    experiment = resolve(tree).experiment
    assert task.replace("atari", "ale/") in experiment.env.id.lower()
    assert algorithm in ("", experiment.algorithm.name)
