"""`troupe status`: how a run is doing, and what holds it back. It loads no torch."""

from dataclasses import dataclass
from typing import Any

from cluster.run_folder import RunFolder, steps_of
from troupe import yaml_reader

_WINDOW_S = 15.0
_ACTORS_WAIT, _NOTABLE = 0.25, 0.3
Line = dict[str, Any]


def steps_taken(line: Line) -> int:
    return steps_of(line) + line.get("steps_in_progress", 0)


def is_at_work(line: Line) -> bool:
    """Whether its actors are, or it trains without any."""
    return bool(line.get("actors") or (line.get("updates") and not line["env_steps"]))


def describe_scores(line: Line) -> str:
    scores = {"evaluated": line.get("eval_return_mean"), "in training": line.get("return_mean")}
    return ", ".join(f"{mean:,.2f} {how}" for how, mean in scores.items() if mean is not None)


@dataclass(frozen=True)
class Status:
    state: str  # running, finished, stopped, failed or killed
    metrics: Line  # The last line of metrics.jsonl
    metrics_url: str | None
    steps_per_second: float
    shares: dict[str, dict[str, float]]  # Of each role's recent time, by activity
    bottleneck: str  # One word
    advice: str
    error: str | None  # Why it failed

    def summary(self) -> str:
        now = self.metrics
        score = describe_scores(now) or "none yet"
        rows = {
            "State": f"{self.state} after {now.get('seconds', 0):,.0f} s",
            "Cause": self.error,
            "Score": score,
            "League": "league_rating" in now
            and "rated {league_rating:+,.0f} Elo among {league_snapshots:.0f} snapshots; "
            "{league_worst_score:.0%} of the points against the hardest".format(**now),
            "Steps": f"{steps_taken(now):,}, lately {self.steps_per_second:,.0f} a second",
            "Actors": f"{now.get('actors', 0)} alive of {now.get('actors_wanted', '?')} wanted; "
            f"{now.get('actors_idle') or 0} idle; {now.get('actor_restarts', 0)} replaced so far",
            "Learners": (now.get("learners", 1) > 1 or now.get("learner_restarts"))
            and f"{now['learners']} at work; {now['learner_restarts']} losses so far",
            **{
                f"{role.title()} time": ", ".join(
                    f"{k} {v:.0%}" for k, v in shares.items() if v > 0.005
                )
                for role, shares in self.shares.items()
            },
            "Bottleneck": self.advice,
            "Metrics": self.metrics_url,
        }
        return "\n".join(f"{name:<14}{text}" for name, text in rows.items() if text)


def _shares(role: str, first: Line, last: Line) -> dict[str, float]:
    prefix = f"time/{role}_"
    spent = {k[len(prefix) :]: v - first.get(k, 0) for k, v in last.items() if k.startswith(prefix)}
    if role == "learner":  # An update waits for its batch first.
        key = "replay_wait_seconds"
        spent["replay"] = min(
            spent.get("learning", 0), max(0, last.get(key, 0) - first.get(key, 0))
        )
        spent["learning"] = spent.get("learning", 0) - spent["replay"]
    total = sum(spent.values())
    return {name: seconds / total for name, seconds in spent.items()} if total else {}


def _diagnose(now: Line, shares: dict[str, dict[str, float]], config: Line) -> tuple[str, str]:
    actor, learner, algorithm = shares["actor"], shares["learner"], config["algorithm"]
    if now.get("replay_up") == 0:
        return "replay", "The replay, which is out of reach. The run's log says why."
    if not now.get("actors") and now.get("actors_unplaced"):
        return "actors", "No actor has found a node. Add one, or lower actors.cpus and the like."
    if config["actors"]["count"] == 0:
        return "learner", "The learner, since there are no actors. Set learner.device=cuda."
    if not (actor and learner):
        return "unknown", "Not known yet, since no packet has arrived lately."
    if max(actor["replay"], learner["replay"]) > _NOTABLE:
        return "replay", "The replay server, which answers slowly. Raise replay.shards."
    # A learner that takes turns with its actors idles too, so ask who waits more.
    if actor["waiting"] > max(_ACTORS_WAIT, learner["waiting"]):
        if learner["messages"] > learner["learning"]:
            return "learner", (
                "The learner, which spends its time on many small packets. Raise actors.envs, and "
                "lower actors.count."
            )
        if ratio := algorithm.get("samples_per_insert"):
            return "limiter", (
                f"The replay's limiter, which holds the actors until the learner has drawn "
                f"{ratio} samples per step. Lower algorithm.samples_per_insert, or speed the "
                "learner up by learner.device=cuda, learner.threads or learner.count."
            )
        if "population" in algorithm:
            return "learner", "The learner's step, for which the actors wait. Shrink the network."
        more_learners = " or learner.count" if "batch_steps" in algorithm else ""
        fewer = ", lower algorithm.epochs" if algorithm.get("epochs", 1) != 1 else ""
        return "learner", (
            f"The learner, for which the actors wait. Set learner.device=cuda, raise "
            f"learner.threads{more_learners}{fewer} or choose a smaller network. More actors "
            "would not help."
        )
    more = "Raise actors.count (troupe scale)"
    if actor["waiting"] > 0.5 and now["actors"] > 1:
        keys = [f"algorithm.{k}" for k in ("population", "batch_steps", "unroll") if k in algorithm]
        more = f"The actors often wait for one another: raise {[*keys, 'actors.envs'][0]}"
    match max(("env", "inference", "learning"), key=actor.__getitem__):
        case "env":
            return "env", f"The env, for which the learner waits. {more}, or speed the env up."
        case "inference":
            return "inference", (
                f"The actors' forward passes. {more}, raise actors.envs, or shrink the network."
            )
    return "actors", f"The actors' share of the learning. {more}, or choose a smaller network."


def read_status(folder: RunFolder) -> Status:
    status, lines = folder.read_status(), folder.recent_metrics() or [{"seconds": 0}]
    last = lines[-1]
    # Back to the last packet but one if that is longer ago, and no further than the actors' start.
    first = lines[0]
    for first in reversed(lines):
        is_long = last["seconds"] - first["seconds"] >= _WINDOW_S
        if (is_long or not is_at_work(first)) and steps_of(first) != steps_of(last):
            break
    shares = {role: _shares(role, first, last) for role in ("actor", "learner")}
    steps, seconds = steps_taken(last) - steps_taken(first), last["seconds"] - first["seconds"]
    word, advice = _diagnose(last, shares, yaml_reader.read_config(folder.config))
    if idle := last.get("actors_idle"):
        advice += f" {idle} of the {last['actors']} actors are idle, and troupe scale can end them."
    if unplaced := last.get("actors_unplaced"):
        advice += f" {unplaced} actors are waiting for a node; the run's log says what is missing."
    rate = steps / seconds if seconds else 0.0
    state, url, error = status["state"], status["metrics_url"], status.get("error")
    return Status(state, last, url, rate, shares, word, advice, error)
