"""Classes and objects in place of names, as a notebook defines and redefines them."""

import re
import sys
from pathlib import Path
from types import ModuleType

import gymnasium
import pytest
from helpers import tiny
from torch import nn

import troupe
from actors import plugins
from troupe.experiments import override

CELL = """
import gymnasium, troupe
from torch import Tensor, nn

class Net(nn.Linear):
    def __init__(self, shape: tuple[int, ...], width: int = {n}) -> None:
        super().__init__(shape[0], width)

class Pay(gymnasium.RewardWrapper):
    def reward(self, reward):
        return {n}

class Settings(troupe.extend.PPOSettings):
    extra: int = {n}

class Actor(troupe.extend.PPOActor):
    def collect(self, task):
        assert self.settings.extra == self.policy.width == {n}
        return super().collect(task)

Mine = troupe.extend.Algorithm(Settings, Actor, troupe.extend.PPOLearner)
"""


@pytest.fixture
def notebook(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", main := ModuleType("__main__"))
    monkeypatch.setattr(plugins, "from_main", {})
    return main


def train_with(parts, **more):
    settings = tiny("ppo", "Steady", 64) | {"env.id": "CartPole-v1", "actors.count": 1}
    return troupe.train(settings | {"env.kwargs": {"max_episode_steps": 1}}, parts | more)


def parts_of(main):
    return {"algorithm.name": main.Mine, "network.name": main.Net, "env.wrappers": [main.Pay]}


def test_a_run_uses_the_definitions_that_it_is_given(notebook):
    exec(CELL.format(n=2), vars(notebook))
    old = parts_of(notebook)
    assert train_with(old, out="first").metrics["return_mean"] == 2
    exec(CELL.format(n=3), vars(notebook))
    assert train_with(parts_of(notebook), out="second").metrics["return_mean"] == 3
    assert train_with(old, out="third").metrics["return_mean"] == 2
    assert [troupe.evaluate(run, 1).mean for run in ("second", "third")] == [3, 2]
    assert "__main__:Net\n" in Path("second/config.yaml").read_text()
    assert troupe.resume("second", {"stop.steps": 300} | parts_of(notebook)).metrics["updates"] > 1


def test_ray_actors_get_the_newest_definitions(notebook):
    for n in (2, 3):
        exec(CELL.format(n=n), vars(notebook))
        address = "serial" if n == 2 else "local"
        run = train_with(parts_of(notebook) | {"cluster.address": address}, out=address)
        assert run.metrics["return_mean"] == n


def test_what_a_module_holds_is_stored_by_its_name():
    wrapper = gymnasium.wrappers.ClipReward
    given = {"algorithm": troupe.extend.ALGORITHMS["pqn"], "network": nn.Linear}
    assert override({}, given | {"env.wrappers": [{"name": wrapper}]}) == {
        "algorithm": {"name": "pqn"},
        "network": {"name": "torch.nn.modules.linear:Linear"},
        "env": {"wrappers": [{"name": f"{wrapper.__module__}:ClipReward"}]},
    }
    with pytest.raises(troupe.InputError, match="Give the class itself"):
        override({}, {"network.name": nn.Linear(1, 1)})
    with pytest.raises(troupe.InputError, match=r"troupe\.extend\.Algorithm"):
        override({}, {"algorithm.name": troupe.extend.PPOLearner})


def test_dir_lists_the_api_and_nothing_else():
    assert {"train", "load_policy", "sweep", "extend"} <= set(dir(troupe))
    assert "importlib" not in dir(troupe) and all(hasattr(troupe, name) for name in dir(troupe))


def test_the_manuals_subclass_of_ppo_shrinks_the_weights(notebook):
    manual = (Path(__file__).parents[2] / "docs/your-own.md").read_text()
    code = re.search("## Changing a built-in.*?```python\n(.*?)```", manual, re.S)[1]
    sizes = []
    for penalty in (0, 1):
        quick = f'{penalty}, "cluster.address": "serial", "stop.steps": 1, "out": "run{penalty}"}}'
        exec(code.replace("1e-3}", quick), vars(notebook))
        sizes.append(notebook.run.metrics["weight_size"])
    assert sizes[1] < 0.9 * sizes[0]
