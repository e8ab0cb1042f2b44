"""Gumbel self-play on pgx's Connect Four by mctx, as `search_speed.py` runs it."""

import sys
import time

import jax
import jax.numpy as jnp
import mctx
import pgx

seconds, simulations, games = float(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
env, keys = pgx.make("connect_four"), jax.random.split(jax.random.key(0), 4)
shapes = (84, 256), (256, 256), (256, 8)
weights = [jax.random.normal(k, s) / s[0] ** 0.5 for k, s in zip(keys, shapes, strict=False)]


def network(weights, states):
    x = states.observation.reshape(games, -1).astype(jnp.float32)
    outputs = jax.nn.relu(jax.nn.relu(x @ weights[0]) @ weights[1]) @ weights[2]
    return jnp.where(states.legal_action_mask, outputs[:, :7], -1e9), jnp.tanh(outputs[:, 7])


def expand(weights, key, actions, states):
    after = jax.vmap(env.step)(states, actions)
    logits, values = network(weights, after)
    rewards, goes_on = after.rewards[jnp.arange(games), states.current_player], ~after.terminated
    return mctx.RecurrentFnOutput(
        reward=rewards, discount=-1.0 * goes_on, prior_logits=logits, value=values * goes_on
    ), after


@jax.jit
def move(weights, key, states):
    logits, values = network(weights, states)
    root = mctx.RootFnOutput(prior_logits=logits, value=values, embedding=states)
    found = mctx.gumbel_muzero_policy(
        weights, key, root, expand, simulations, ~states.legal_action_mask
    )
    after, fresh = jax.vmap(env.step)(states, found.action), start(key)

    def choose(new, old):
        return jnp.where(after.terminated.reshape(-1, *[1] * (old.ndim - 1)), new, old)

    return jax.tree.map(choose, fresh, after), found.action_weights


def start(key):
    return jax.vmap(env.init)(jax.random.split(key, games))


states, _ = jax.block_until_ready(move(weights, keys[3], start(keys[3])))
moves, started = 0, time.perf_counter()
while time.perf_counter() - started < seconds:
    states, _ = jax.block_until_ready(move(weights, jax.random.key(moves), states))
    moves += 1
print(moves * games * simulations / (time.perf_counter() - started))
