"""troupe as it is installed, away from the checkout."""

import site
import subprocess
import sys

from helpers import CHECKOUT


def run(*words, cwd=None):
    result = subprocess.run(words, capture_output=True, text=True, timeout=240, cwd=cwd)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_wheel_trains_a_recipe_on_ray(tmp_path):
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=CHECKOUT)
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    (wheel,), (packages,) = tmp_path.glob("*.whl"), tmp_path.glob("venv/lib/*/site-packages")
    run(
        sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel
    )
    # It borrows the dependencies, but not the link to the checkout, which is a .pth file.
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    run("venv/bin/troupe", "train", "cartpole-apex", "stop.steps=3000", "out=run")
    check = "import actors.evaluation.atari_scores as a\n"
    check += "print(a.__file__, a.human_normalized('pong', 14.6))"
    assert run(python, "-c", check) == f"{packages}/actors/evaluation/atari_scores.py 1.0\n"
    assert (packages / "replay_server/replay.proto").exists()
