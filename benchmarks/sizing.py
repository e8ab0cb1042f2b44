"""From one actor's run: how many such actors would keep its learner busy, and with what traffic."""

from harness import NO_MUON, train

ONE_CORE_EACH = "actors.count=1", "learner.threads=1"
RUNS = {
    "a3c": ["pong-a3c", NO_MUON, "actors.envs=32"],
    "impala": ["pong-impala", NO_MUON],
    "apex": ["algorithm.name=apex", "env.id=ALE/Pong-v5", "replay.min_size=1000"],
    "es": ["algorithm.name=es", "env.id=Swimmer-v5", "algorithm.population=32"],
}

for name, words in RUNS.items():
    with train(
        *words, *ONE_CORE_EACH, "network.precision=float32", "stop.seconds=40", "eval.episodes=0"
    ) as run:
        first, last = next(line for line in run.metrics if line["updates"]), run.metrics[-1]
    spent = {
        key: last[key] - first[key] for key in first if last.get(key) and first[key] is not None
    }
    working = ("env", "inference", "learning", "replay")
    actor_s, steps = sum(spent.get(f"time/actor_{each}", 0) for each in working), spent["env_steps"]
    messages_s = spent["time/learner_messages"]
    learner_s = messages_s + spent["time/learner_learning"]
    print(
        f"{name}: an actor makes {steps / actor_s:,.0f} steps a second. "
        f"{actor_s / learner_s:,.1f} would fill a one-core "
        f"learner, and {actor_s / messages_s:,.0f} its messages alone. Bytes a step: "
        f"{spent.get('sent_bytes', 0) / steps:,.1f} out, "
        f"{spent['received_bytes'] / steps:,.1f} in, "
        f"{spent.get('replay_received_bytes', 0) / steps:,.0f} to the replay",
        flush=True,
    )
