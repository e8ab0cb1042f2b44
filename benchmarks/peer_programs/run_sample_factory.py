"""Sample Factory's APPO, as `peers.py` runs it. On Atari it is their own EnvPool example."""

import json
import sys
from statistics import fmean

from sample_factory.algo.runners.runner import AlgoObserver
from sample_factory.train import make_runner
from sf_examples import train_gym_env
from sf_examples.envpool.atari import train_envpool_atari


class Report(AlgoObserver):
    def __init__(self, frames_per_step):
        self.frames_per_step = frames_per_step

    def on_training_step(self, runner, training_iteration_since_resume):
        scores = runner.policy_avg_stats.get("reward", [[]])[0]
        steps = runner.env_steps.get(0, 0) // self.frames_per_step  # The learner's count
        print(json.dumps({"steps": steps, "score": fmean(scores) if scores else None}), flush=True)


def one_pass(given):
    workers, copies, unroll = given["workers"], given["copies"], given["unroll"]
    serial = given.get("serial", False)
    envs = {"env_agents": copies // workers}
    if not given["game"]:
        envs = {"num_envs_per_worker": copies // workers, "worker_num_splits": 1 if serial else 2}
        envs |= {"encoder_mlp_layers": "64 64", "use_rnn": False, "recurrence": 1}
    return envs | {
        "num_workers": workers,
        "rollout": unroll,
        "batch_size": copies * unroll,
        "num_epochs": 1,
        "num_batches_per_epoch": 1,
        "serial_mode": serial,
        "async_rl": not serial,
    }


def main():
    given = json.loads(sys.argv[1])
    game = given["game"]
    settings = {"env": f"atari_{game}" if game else "CartPole-v1", "device": "cpu"}
    settings |= {"decorrelate_experience_max_seconds": 0, "stats_avg": 20}
    settings |= {} if given.get("own_recipe") else one_pass(given)
    words = " ".join(f"--{key} {value}" for key, value in settings.items()).split()
    if game:
        train_envpool_atari.register_atari_components()
        _, runner = make_runner(train_envpool_atari.parse_atari_args(words))
    else:
        train_gym_env.register_custom_components()
        _, runner = make_runner(train_gym_env.parse_custom_args(words))
    runner.register_observer(Report(4 if game else 1))
    runner.init()
    runner.run()


if __name__ == "__main__":  # Its workers import this file.
    main()
