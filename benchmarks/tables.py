"""What the greedy policy of `q_table` is worth, beside value iteration's."""

from statistics import median

from harness import train

import troupe

for recipe in ("frozenlake-q_table", "cliffwalking-q_table", "taxi-q_table"):
    gaps, seconds = [], []
    for seed in (1, 2, 3):
        with train(recipe, f"seed={seed}") as run:
            env, policy = troupe.make_env(run.folder), troupe.load_policy(run.folder)
        # Taxi masks the actions that do nothing.
        mask_of = getattr(env.unwrapped, "action_mask", lambda state: None)
        actions = [policy.act(state, mask_of(state)) for state in range(env.observation_space.n)]
        best, ours = (
            troupe.value_iteration(env, policy=each).start_value for each in (None, actions)
        )
        gaps.append(abs(1 - ours / best))
        seconds.append(run.wall_s)
    each = ", ".join(f"{gap:.2%}" for gap in gaps)
    print(
        f"{recipe}: {each} short of {best:.4f}, after a median {median(seconds):.0f} s", flush=True
    )
