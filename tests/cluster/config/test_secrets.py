"""No secret is stored or shown that the user did not put in config.yaml in plain text."""

import json
import re
import shutil
from pathlib import Path

import pytest
from helpers import TESTS, train
from odd_envs import ShapeSpy, cli, odd, seen

import troupe

SECRET = "Hunter2x9".lower()  # Not as it stands here, since a job is sent this file too
# Nothing connects to these.
PIP = f"tool @ https://me:{SECRET}@127.0.0.1/tool.whl"
REDIS = f"redis://:{SECRET}@127.0.0.1:1/0"


def holders(folder="."):
    """The files that give the secret away, by their contents or their paths."""
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    assert files
    return {path.name for path in files if SECRET.encode() in path.read_bytes() + bytes(path)}


@pytest.fixture
def mirrored(tmp_path):
    return {"checkpoint.mirror": (tmp_path / "mirror").as_uri(), "out": "run"}


@pytest.mark.parametrize(
    "place",
    [
        {"cluster.runtime_env.pip": [PIP]},
        {"cluster.runtime_env.pip": [f"git+https://{SECRET}@127.0.0.1/tool.git"]},
        {"cluster.runtime_env.pip": [f"--index-url=https://me@work.org:{SECRET}@127.0.0.1/pypi"]},
        {"cluster.runtime_env.env_vars.DATABASE": f"postgres://me:{SECRET}%40@127.0.0.1/db"},
        {"env.kwargs.server": f"wss://127.0.0.1/play?room=1&api_key={SECRET}"},
        {"env.kwargs.servers": ({"url": f"amqp://me:a@{SECRET}@127.0.0.1"},)},
    ],
    ids=["pip", "token", "email as user", "variable", "query", "nested"],
)
def test_no_file_holds_a_urls_password_and_a_resume_names_what_it_lacks(
    monkeypatch, capsys, mirrored, place
):
    troupe.train(odd("ppo", "Keeping") | mirrored, place)
    assert holders() == set() and list(Path("mirror").rglob("*.safetensors"))
    assert SECRET not in capsys.readouterr().err
    with pytest.raises(troupe.InputError, match="environment variable") as lack:
        troupe.resume("run", {"stop.steps": 200})
    monkeypatch.setenv(re.search(r"variable (\w+)", str(lack.value))[1], SECRET)
    assert troupe.resume("run", {"stop.steps": 200}).metrics["env_steps"] >= 200
    assert holders() == set()


def test_an_env_gets_its_urls_whole_also_with_two_passwords_for_one_host():
    urls = {"a": f"https://a:{SECRET}%2F@127.0.0.1/x", "b": "https://b:other@127.0.0.1/y?sig=abc"}
    train("run", odd("ppo", "Keeping", **urls))
    troupe.resume("run", {"env.kwargs": urls, "stop.steps": 200})
    assert seen and all(given == urls for given in seen)
    assert holders() == set() and not list(Path("run").glob("best-*"))


class KeyedNetwork(ShapeSpy):
    def __init__(self, shape, key):
        super().__init__([key])


PLACES = {
    "kwargs": lambda key: {"env.kwargs.api_key": key},
    "nested": lambda key: {"env.kwargs.logins": [{"key": key}]},
    "wrapper": lambda key: {
        "env.wrappers": [{"name": "odd_envs:KeepingWrapper", "kwargs": {"key": key}}]
    },
    "variable": lambda key: {"cluster.runtime_env.env_vars.LICENCE": key},
}


@pytest.mark.parametrize("place", PLACES)
def test_a_literal_key_is_in_the_config_and_in_no_weight_file(mirrored, place):
    troupe.train(odd("ppo", "Keeping") | mirrored, PLACES[place](SECRET))
    troupe.resume("run", {"stop.steps": 200})
    assert holders() == {"config.yaml"}
    seen.clear()
    assert troupe.evaluate("run", 1, best=True).mean == 4
    assert (SECRET in str(seen)) == (place != "variable")


def test_weights_without_their_config_still_act_and_name_the_argument_that_they_lack():
    train("run", odd("ppo", "Keeping", api_key=SECRET))
    Path("run/config.yaml").unlink()
    assert troupe.load_policy("run").act([1.0, 1.0]) in (0, 1)
    for use in (troupe.resume, troupe.evaluate, troupe.make_env):
        with pytest.raises(troupe.InputError, match=r"env\.kwargs\.api_key"):
            use("run")
    troupe.resume("run", {"env.kwargs.api_key": SECRET, "stop.steps": 200})
    assert seen[-1] == {"api_key": SECRET}


NETWORK = {"network.name": f"{__name__}:KeyedNetwork"}


@pytest.mark.parametrize("place", [*PLACES, "network"])
def test_a_reference_keeps_its_value_out_of_every_file(monkeypatch, mirrored, place):
    put = PLACES.get(place, lambda key: NETWORK | {"network.kwargs.key": key})
    monkeypatch.setenv("KEY", SECRET)
    troupe.train(odd("ppo", "Keeping") | mirrored, put("Bearer ${env:KEY}"))
    troupe.resume("run", {"stop.steps": 200})
    assert troupe.evaluate("run", 1).mean == 4
    assert holders() == set() and "${env:KEY}" in Path("run/config.yaml").read_text()
    assert (f"Bearer {SECRET}" in str(seen)) == (place != "variable")
    monkeypatch.delenv("KEY")
    with pytest.raises(troupe.InputError, match="variable KEY"):
        troupe.resume("run", {"stop.steps": 400})


def test_a_reference_may_stand_for_a_number_or_a_name(monkeypatch):
    given = {"algorithm.lr": "0.25", "actors.envs": "2", "algorithm.name": "pqn", "seed": "7"}
    references = {key: f"${{env:V{i}}}" for i, key in enumerate(given)}
    for i, value in enumerate(given.values()):
        monkeypatch.setenv(f"V{i}", value)
    train("run", odd("ppo", "Plain"), references)
    assert troupe.resume("run", {"stop.steps": 200}).metrics["lr"] == 0.25
    assert troupe.evaluate("run", 1).mean == 4


@pytest.mark.parametrize(("algorithm", "key"), [("ppo", "epochs"), ("dqn", "samples_per_insert")])
def test_status_advises_on_a_run_whose_numbers_are_references(monkeypatch, algorithm, key):
    monkeypatch.setenv("NUMBER", "2")
    run = train("run", odd(algorithm, "Plain"), {f"algorithm.{key}": "${env:NUMBER}"})
    monkeypatch.delenv("NUMBER")
    busy = {"seconds": 99, "env_steps": 999, "time/actor_waiting": 99, "time/learner_learning": 99}
    with (run.path / "metrics.jsonl").open("a") as log:
        log.write(json.dumps(run.metrics | busy) + "\n")
    assert f"algorithm.{key}" in cli("status", "run").stdout


@pytest.mark.parametrize("call", ["build", "step"])
@pytest.mark.parametrize("key", ["${env:KEY}", f"https://me:{SECRET}@127.0.0.1"])
def test_an_envs_error_does_not_show_its_key(monkeypatch, call, key):
    monkeypatch.setenv("KEY", SECRET)
    Path("notes").touch()
    for command in ("train", "doctor"):
        result = cli(command, settings=odd("ppo", "Indiscreet", key=key, call=call))
        assert result.exit_code and "The server refused" in result.output
        assert SECRET not in result.output
    assert holders() == set()


@pytest.mark.parametrize("call", ["build", "step"])
def test_an_envs_error_in_evaluation_does_not_show_its_key(monkeypatch, call):
    monkeypatch.setenv("KEY", SECRET)
    monkeypatch.setenv("CALL", "none")
    train("run", odd("ppo", "Indiscreet", key="${env:KEY}", call="${env:CALL}"))
    monkeypatch.setenv("CALL", call)
    result = cli("eval", "run")
    assert result.exit_code == 1 and "The server refused" in result.output
    assert SECRET not in result.output


@pytest.mark.parametrize("url", [f"https://me:{SECRET}@127.0.0.1", f"ws://127.0.0.1?key={SECRET}"])
def test_a_sweep_over_urls_shows_and_stores_no_password(url):
    grid = f"env.kwargs.server={json.dumps([url])}"
    result = cli("sweep", "--seeds=1", "--grid", grid, settings=odd("ppo", "Keeping"))
    assert result.exit_code == 0 and SECRET not in result.output
    assert seen[-1] == {"server": url} and holders() == set()


class Head:
    """Stands for a cluster and its head, and keeps what is sent to it in the folder `head`."""

    def __init__(self):
        self.config = {}
        self.head, self.asked = self, {}

    def runs(self):
        return []

    def ask(self, verb, **arguments):
        self.asked[verb] = arguments
        return "job" if verb == "create" else None

    def send(self, source, target, *options):
        shutil.copytree(source, Path("head", Path(target).name))


@pytest.mark.parametrize("command", ["submit", "resume"])
@pytest.mark.parametrize(
    "place",
    [
        {"replay.redis_url": REDIS},
        {"replay.redis_url": [REDIS, "redis://:other@127.0.0.1:2/0"]},
        {"cluster.runtime_env.pip": [PIP]},
        {"env.kwargs.api_key": "${env:KEY}"},
    ],
    ids=["redis", "two servers", "pip", "reference"],
)
def test_a_job_gets_passwords_only_as_variables(monkeypatch, command, place):
    monkeypatch.setenv("KEY", SECRET)
    head = Head()
    monkeypatch.setattr("troupe.remote.clusters.Cluster", lambda file: head)
    if command == "submit":
        words = ["submit", "cluster.yaml", "cartpole-apex"]
    else:
        stored = TESTS / "stored_runs" / "apex"
        words = ["resume", shutil.copytree(stored, "run"), "--cluster", "cluster.yaml"]
    planned, sent = (cli(*words, *more, settings=place) for more in (["--dry-run"], []))
    assert (planned.exit_code, sent.exit_code) == (0, 0), sent.output
    start = head.asked["start"]
    assert SECRET not in planned.output + sent.output + json.dumps(start["orders"])
    assert holders("head") == set()
    assert SECRET in start["runtime_env"]["env_vars"].values()
