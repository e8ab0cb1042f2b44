"""MENACE and MuZero against minimax, TreeStrap against TD-leaf, and Samuel against his start."""

import argparse
import tempfile

import troupe

SERIAL = {"cluster.address": "serial", "learner.threads": 1, "eval.episodes": 0}


def against_minimax(train):
    for recipe in ("hexapawn-menace", "tictactoe-menace", "tictactoe-muzero"):
        # In hexapawn, the half of the games in which it moves first cannot be saved.
        print(f"{recipe}: {troupe.match(train(recipe, {}), 'minimax', 1000).summary()}", flush=True)


def treestrap(train):
    for games in (250, 1000):
        after_equal_games(train, games)


def after_equal_games(train, games):
    def stop(event):
        if event.metrics["episodes"] >= games:
            event.stop()

    settings = {"env.id": "troupe/ConnectFour-v0", "stop.steps": 10**9}
    runs = [
        train(None, settings | {"algorithm.name": name}, stop) for name in ("treestrap", "td_leaf")
    ]
    print(f"treestrap against td_leaf after {games} games: {troupe.match(*runs, 400).summary()}")


def samuel(train):
    run = train("checkers-samuel", {"checkpoint.keep": 100})
    untrained = min(run.glob("checkpoints/0*"))
    print(f"samuel against its untrained self: {troupe.match(run, untrained, 100).summary()}")


if __name__ == "__main__":
    parts = {each.__name__: each for each in (against_minimax, treestrap, samuel)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=parts)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:

        def train(recipe, settings, *callbacks):
            settings = (
                SERIAL | settings | {"seed": arguments.seed, "out": tempfile.mkdtemp(dir=scratch)}
            )
            return troupe.train(recipe, settings, callbacks=callbacks).path

        for name in arguments.parts or parts:
            parts[name](train)
