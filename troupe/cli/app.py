"""The `troupe` command. Heavy imports wait inside the commands, so that help comes at once."""

import json
import os
import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cluster.run_folder import steps_of
from troupe import recipes as recipe_files
from troupe.cli import cluster_commands, comparing_commands, game_commands, live_commands
from troupe.cli.common import running, say
from troupe.cli.options import (
    BestOption,
    ClusterOption,
    DownWhenDone,
    DryRun,
    ExperimentWords,
    OrResume,
    RunArgument,
)
from troupe.cli.replay_command import replay_server
from troupe.outlets import harmless_output

if TYPE_CHECKING:
    from cluster.run.result import Run

_STARTED = time.monotonic()

app = typer.Typer(
    help="Distributed actor-learner deep reinforcement learning. Try: troupe train cartpole",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
EnvWords = Annotated[
    list[str] | None,
    typer.Argument(metavar="[env.KEY=VALUE]...", help="Changes to the env, for these episodes."),
]
EpisodesOption = Annotated[int, typer.Option(help="How many episodes to play.")]
SeedOption = Annotated[int, typer.Option(help="The same seed plays the same episodes.")]
LengthOption = Annotated[int | None, typer.Option(help="Cut episodes at this many steps.")]
ModeOption = Annotated[
    Literal["greedy", "sampled"] | None,
    typer.Option(help="How the policy acts. By default, as its run recorded."),
]


def _report(run: Run) -> None:
    score = "no episode yet" if run.score is None else f"{run.score:.2f}"
    if scored := run.evaluation:
        score += " ({mode}, {episodes:,} episodes, weights of step {env_steps:,})".format(**scored)
    elif run.score is not None:
        score += " (training episodes)"
    spent = f"{steps_of(run.metrics):,} steps and {run.metrics['seconds']:.0f} s"
    say(f"Ended by {run.stopped_by} after {spent}. Score: {score}.")
    print(run.path)


@app.command()
@harmless_output()
def train(words: ExperimentWords = None, or_resume: OrResume = False) -> None:
    """Train an experiment, and print its run folder."""
    with running(may_start_ray=True):
        from troupe import api, experiments

        run = api.train(
            *experiments.parse_words(words or []), started=_STARTED, or_resume=or_resume
        )
    _report(run)


@app.command()
@harmless_output()
def resume(
    path: Annotated[str, typer.Argument(metavar="RUN", help="A run folder, or a mirror's URL.")],
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Overrides, such as a higher stop.steps."),
    ] = None,
    cluster: ClusterOption = None,
    down_when_done: DownWhenDone = False,
    dry_run: DryRun = False,
) -> None:
    """Go on from a run's newest whole checkpoint."""
    if cluster:
        return cluster_commands.resume(path, words or [], cluster, down_when_done, dry_run)
    if down_when_done or dry_run:
        raise typer.BadParameter("--down-when-done and --dry-run go with --cluster.")
    with running(may_start_ray=True):
        from troupe import api, experiments

        run = api.resume(path, experiments.parse_overrides(words or []), started=_STARTED)
    _report(run)


@app.command(name="eval")
def evaluate(
    path: RunArgument,
    words: EnvWords = None,
    episodes: EpisodesOption = 20,
    seed: SeedOption = 0,
    max_length: LengthOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every score, as JSON.")] = False,
    best: BestOption = False,
    video: Annotated[Path | None, typer.Option(help="Film one episode: .mp4 or .gif.")] = None,
    mode: ModeOption = None,
) -> None:
    """Score a run's policy on fresh episodes."""
    with running():
        from troupe import experiments, saved

        result = saved.evaluate(
            path, episodes, seed, max_length, best=best, video=video, mode=mode,
            overrides=experiments.parse_overrides(words or []),
        )  # fmt: skip
    if result.capped:
        cap = f"the cap of {result.max_length:,} steps"
        say(f"{result.capped} of {episodes} episodes hit {cap}. --max-length changes it.")
    print(json.dumps(asdict(result)) if as_json else result.summary())


@app.command()
def record(
    path: RunArgument,
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new folder.")],
    words: EnvWords = None,
    episodes: EpisodesOption = 20,
    seed: SeedOption = 0,
    max_length: LengthOption = None,
    best: BestOption = False,
    mode: ModeOption = None,
) -> None:
    """Write episodes of a run's policy as a Minari dataset."""
    with running():
        from troupe import experiments, saved

        scores = saved.record(
            path, folder, episodes, seed, max_length, best=best, mode=mode,
            overrides=experiments.parse_overrides(words or []),
        )  # fmt: skip
    mean = sum(scores) / max(1, len(scores))  # A game that ends before any move leaves no record.
    say(f"Recorded {len(scores):,} episodes, with a mean return of {mean:.2f}.")
    print(folder)


@app.command()
def export(
    path: RunArgument,
    file: Annotated[Path, typer.Argument(metavar="FILE.onnx")],
    best: BestOption = False,
    mode: ModeOption = None,
    agent: Annotated[str | None, typer.Option(help="Among several policies, whose.")] = None,
) -> None:
    """Write a run's policy as one ONNX file: raw observations in, actions out."""
    with running():
        from troupe import saved

        saved.export(path, file, best=best, mode=mode, agent=agent)
    print(file)


@app.command()
def doctor(words: ExperimentWords = None) -> None:
    """Check this machine, and an experiment and its env, and say what to fix."""
    with running():
        from troupe import doctor, experiments

        findings = list(doctor.check(*experiments.parse_words(words or [])))
    print("\n".join(map(str, findings)))
    raise typer.Exit(2 if any(finding.level == "fix" for finding in findings) else 0)


for group in (game_commands, comparing_commands, live_commands, cluster_commands):
    for command in group.COMMANDS:
        app.command()(command)
app.command(name="replay-server")(replay_server)


@app.command()
def recipes() -> None:
    """List the built-in experiments."""
    found = recipe_files.recipes()
    for name, path in found.items():
        print(f"{name:<{max(map(len, found)) + 2}}{recipe_files.summary(path)}")


def main() -> None:
    # Else a run's file would take the number of a closed stream, and get what is written to it.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    app(prog_name="troupe")
