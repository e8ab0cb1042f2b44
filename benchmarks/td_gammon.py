"""The td-gammon recipe against GNU Backgammon at 0 ply, without the cube. It needs `gnubg`."""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from harness import train
from judges import searching

from actors.games import backgammon
from actors.games.game import MOVE

COPIES = 16  # Each of gnubg's answers comes after a pause.
SERVER = """
import json, os
context = {"cubeful": 0, "plies": 0, "deterministic": 1, "prune": 0, "noise": 0.0}
cube = gnubg.cubeinfo(1, -1, 1, 0, (0, 0), 0, 0)
with open(%d) as questions, open(%d, "w") as answers:
    for line in questions:
        own, other, dice = map(tuple, json.loads(line))
        steps = gnubg.findbestmove((other, own), cube, context, dice)
        print(json.dumps(steps), file=answers, flush=True)
os._exit(0)
"""


def script_in(folder, descriptors):
    (script := Path(folder, "server.py")).write_text(SERVER % descriptors)
    return script


@contextmanager
def gnubg():
    """A function from a state to gnubg's steps, as from, to, from, to and so on."""
    (their_questions, questions), (answers, their_answers) = os.pipe(), os.pipe()
    theirs = their_questions, their_answers
    program = shutil.which("gnubg", path=os.environ["PATH"] + ":/usr/games")
    with (
        tempfile.TemporaryDirectory() as scratch,  # As its home, which copies cannot share
        subprocess.Popen(
            [program, "-t", "-q", "-p", script_in(scratch, theirs)],
            pass_fds=theirs, env={"HOME": scratch},
            stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL,
        ),
        os.fdopen(questions, "w") as asking,
        os.fdopen(answers) as listening,
    ):  # fmt: skip
        for descriptor in theirs:
            os.close(descriptor)

        def ask(state):
            question = [*backgammon.checkers(state), backgammon.dice(state)[:2]]
            print(json.dumps(question), file=asking, flush=True)
            return json.loads(listening.readline())

        yield ask


def our_moves(game, steps):
    """The same play in our actions. It must be a legal one, and the whole turn."""
    if not steps:
        return [] if game.returns() or game.chances() else None
    for action in np.flatnonzero(game.legal_mask()).tolist():
        start, end = game.move_name(action).replace("bar", "25").split("/")
        if (step := (int(start), 0 if "off" in end else int(end))) in steps:
            (after := game.clone()).apply(action)
            rest = steps[: steps.index(step)] + steps[steps.index(step) + 1 :]
            if (moves := our_moves(after, rest)) is not None:
                return [action, *moves]
    return None


def wins_against_gnubg(run, count):
    everyone = np.arange(count)
    with searching(run, count) as (games, choose):
        games.restart(everyone)

        def play_turns(ask, ids):
            return [(n, ask(games.states[n])) for n in ids]

        with ExitStack() as stack, ThreadPoolExecutor(COPIES) as threads:
            judges = [stack.enter_context(gnubg()) for _ in range(COPIES)]
            while len(ids := everyone[games.kinds == MOVE]):
                if len(ours := ids[games.players[ids] == ids % 2]):
                    games.move(ours, choose(ours))
                    continue
                for turns in list(threads.map(play_turns, judges, np.array_split(ids, COPIES))):
                    for number, flat in turns:
                        steps = [(a, max(0, b)) for a, b in zip(flat[::2], flat[1::2], strict=True)]
                        moves = our_moves(games.rules.game(games.states[number]), steps)
                        assert moves, f"gnubg's {steps} is no legal play of ours."
                        for move in moves:
                            games.move(everyone[[number]], np.array([move]))
        return float(np.mean(games.returns[everyone, everyone % 2] > 0))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="key=value")
    parser.add_argument("--games", type=int, default=3000)
    arguments = parser.parse_args()
    with train("td-gammon", *arguments.overrides) as result:
        last, share = result.metrics[-1], wins_against_gnubg(result.folder, arguments.games)
        rate, error = result.rate("episodes"), (share * (1 - share) / arguments.games) ** 0.5
    cores = 1 if "cluster.address=serial" in arguments.overrides else os.process_cpu_count()
    print(f"{last['episodes']:,} games, {rate / cores:,.0f} a second on each core")
    print(f"wins against gnubg: {share:.1%} ± {error:.1%}")
