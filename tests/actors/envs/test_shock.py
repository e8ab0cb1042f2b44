import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from actors.envs import shock
from actors.envs import shock_physics as physics

ID = "troupe/Shock-v0"


def rink(**state):
    env = gym.make(ID, render_mode="rgb_array")
    env.reset(seed=0)
    for name, value in ({"vehicle": 0, "heading": 1, "puck": 0.5 + 0.7j} | state).items():
        getattr(env.unwrapped.rinks, name)[0] = value
    return env, env.unwrapped.rinks


def coast(env):
    for steps in range(1, 10_000):
        _, reward, terminated, truncated, _ = env.step(np.zeros(4))
        if reward or terminated or truncated:
            return reward, terminated, steps


@pytest.mark.filterwarnings("error")
def test_it_passes_gymnasiums_checker():
    env = gym.make(ID).unwrapped
    check_env(env)
    assert (env.observation_space.shape, env.action_space.shape) == ((21,), (4,))


def test_importing_troupe_registers_it():
    subprocess.run(
        [sys.executable, "-c", f"import troupe, gymnasium; gymnasium.make({ID!r})"], check=True
    )


def test_goals_own_goals_and_the_time_limit():
    assert coast(rink(puck=0.5, puck_velocity=0.05)[0])[:2] == (1, True)
    assert coast(rink(puck=-0.5 + 0.3j, puck_velocity=-0.05)[0])[:2] == (-1, True)
    assert coast(rink(puck=0.5 + 0.35j, puck_velocity=0.005)[0]) == (0, False, shock.TIME_LIMIT)
    assert physics.GOAL_HALF_WIDTH <= physics.HALF_WIDTH / 3


def test_skates_drive_slide_and_turn():
    def after(action):
        env, state = rink(heading=1j, puck=1)
        for _ in range(5):
            env.step(np.array(action))
        return np.sign(
            np.round([state.vehicle[0].real, state.vehicle[0].imag, state.spin[0]], 4)
        ).tolist()

    assert after([1, 0, 1, 0]) == [0, 1, 0]
    assert after([0, 1, 0, 1]) == [-1, 0, 0]
    assert after([-1, 0, 1, 0]) == [0, 0, 1]


def test_a_struck_puck_glides_on():
    env, state = rink(vehicle=-1.2, velocity=0.04, puck=-1.0)
    env.step(np.zeros(4))
    struck = state.puck_velocity[0].real
    for _ in range(20):
        env.step(np.zeros(4))
    assert state.puck_velocity[0].real > 0.9 * struck > 0.03


def test_six_sensors_span_90_degrees_each_and_fade_with_distance():
    degrees = np.arange(360) + 0.5
    rinks = physics.Rinks.empty(360)
    rinks.heading[:], rinks.puck[:] = np.exp(2j), 0.3 * np.exp(1j * (2 + np.radians(degrees)))
    near = physics.sense(rinks)[:, :6]
    for sensor in range(6):
        assert (
            (near[:, sensor] > 0) == (abs((degrees - 60 * sensor + 180) % 360 - 180) < 45)
        ).all()
    rinks.puck *= 2
    assert (physics.sense(rinks)[:, :6] < near)[near > 0].all()
    own, opponents = physics.sense(rink()[1])[0, 6:18].reshape(2, 6)
    assert (own.argmax(), opponents.argmax()) == (3, 0)


def test_a_vector_env_plays_as_a_single_env_with_its_seed():
    options = {"max_episode_steps": 40}
    envs, single = gym.make_vec(ID, 3, **options), gym.make_vec(ID, 1, "sync", **options)
    assert isinstance(envs, shock.ShockVectorEnv)
    before, _ = envs.reset(seed=0)
    after, _ = envs.reset(
        seed=[None, 77, None], options={"reset_mask": np.array([False, True, False])}
    )
    assert np.array_equal(before[[0, 2]], after[[0, 2]])
    np.testing.assert_allclose(single.reset(seed=77)[0][0], after[1], atol=1e-5)
    for actions in np.random.default_rng(0).uniform(-1, 1, (130, 3, 4)):
        for ours, expected in zip(
            envs.step(actions)[:4], single.step(actions[1:2])[:4], strict=True
        ):
            np.testing.assert_allclose(ours[1], expected[0], atol=1e-3)


def test_play_starts_anywhere_stays_on_the_ice_and_random_play_seldom_scores():
    envs, rng = gym.make_vec(ID, 1000), np.random.default_rng(0)
    envs.reset(seed=0)
    rinks, scores, playing = envs._rinks, np.zeros(1000), np.ones(1000, bool)
    for points in (rinks.vehicle, rinks.puck):
        assert np.ptp(points.real) > 2.6
        assert np.ptp(points.imag) > 1.7
    assert abs(rinks.heading.mean()) < 0.1
    for _ in range(shock.TIME_LIMIT):
        observations, rewards, terminated, _, _ = envs.step(rng.uniform(-1, 1, (1000, 4)))
        scores += rewards * playing
        playing &= ~terminated
        assert envs.observation_space.contains(observations)
        assert abs(physics.from_core(rinks.puck)).max() < physics.CORNER_RADIUS
    assert 0 < (scores == 1).mean() < 0.1


def test_the_picture_shows_the_puck_where_it_is():
    image = rink(puck=1 + 0.5j)[0].render()
    rows, columns = np.nonzero(image.max(-1) < 20)
    centre = np.array(image.shape[:2]) / 2
    assert [rows.mean(), columns.mean()] - centre == pytest.approx([-75, 150], abs=2)
