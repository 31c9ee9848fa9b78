"""What the shipped model must do beyond scoring well. Run with `python -m unittest` in this folder."""

import tempfile
import unittest
from pathlib import Path
from unittest import mock

import model
import numpy as np
import onnx
import quaternion
import simulate
from estimators import SHIPPED_MODEL, Tracker, complementary_up
from onnx import numpy_helper
from quaternion import Array

LEVEL, ON_ITS_SIDE, UPSIDE_DOWN, LEANING = 9.81 * np.array(
    [[0, 0, 1], [1, 0, 0], [0, 0, -1], [0, 0.28, 0.96]]
)
STILL = np.zeros(3)


def hold(tracker: Tracker, accel: Array, seconds: float, gyro: Array = STILL, dt: float = 0.01) -> Array:
    """Feeds one sample over and over, and returns the orientations."""
    rows = round(seconds / dt)
    return tracker.run(np.tile(accel, (rows, 1)), np.tile(gyro, (rows, 1)), np.full((rows, 1), dt))


def tilt_error(orientation: Array, up: Array) -> Array:
    return quaternion.degrees_between(quaternion.up(orientation), up)


def carried(tracker: Tracker, force, rate_hz: float, seconds: float = 10) -> float:
    """The RMS tilt error of a level sensor that rests for 2 s, and then feels `force(time)`."""
    hold(tracker, LEVEL, 2, dt=1 / rate_hz)
    accel = force((np.arange(round(seconds * rate_hz))[:, None] + 0.5) / rate_hz)
    orientations = tracker.run(accel, np.zeros_like(accel), np.full((len(accel), 1), 1 / rate_hz))
    return np.sqrt(np.mean(tilt_error(orientations, LEVEL) ** 2))


def strokes(hz: float, metres: float):
    omega = 2 * np.pi * hz
    return lambda time: LEVEL + metres / 2 * omega**2 * np.cos(omega * time) * [0.8, 0.6, 0]


def running(time: Array) -> Array:
    """Weightless for half of each step, and gaining 3 m/s in the first three seconds."""
    phase = 2 * np.pi * 2.5 * time
    push = np.pi * np.maximum(np.sin(phase), 0)
    return push * (LEVEL + (np.where(time < 3, 1, 0) - 4 * np.cos(phase)) * [1, 0, 0])


class ShippedModel(unittest.TestCase):
    def assert_unit_length(self, orientations: Array) -> None:
        np.testing.assert_allclose(np.linalg.norm(orientations, axis=-1), 1, atol=1e-5)

    def test_is_the_graph_that_the_source_builds(self) -> None:
        shipped = onnx.load(SHIPPED_MODEL)
        stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in shipped.graph.initializer}
        names = model.untrained_weights(np.random.default_rng(0))
        self.assertTrue(model.build({name: stored[name] for name in names}) == shipped, "run train.py")
        self.assertLess(shipped.ByteSize(), 200_000)

    def test_first_sample_sets_the_tilt(self) -> None:
        for accel in (LEVEL, ON_ITS_SIDE, UPSIDE_DOWN, LEANING, -LEANING):
            for dt in (0.0, 0.001):
                orientation = Tracker().run(accel[None], STILL[None], np.array([[dt]]))
                self.assert_unit_length(orientation)
                self.assertLess(tilt_error(orientation[0], accel), 0.01, f"{accel}, dt {dt}")

    def test_waits_for_an_accelerometer_that_starts_late(self) -> None:
        tracker = Tracker()
        self.assert_unit_length(hold(tracker, STILL, 1))
        self.assertLess(tilt_error(hold(tracker, ON_ITS_SIDE, 0.01)[0], ON_ITS_SIDE), 0.01)

    def test_keeps_its_tilt_without_acceleration(self) -> None:
        tracker = Tracker()
        hold(tracker, LEANING, 2)
        self.assertLess(tilt_error(hold(tracker, STILL, 60), LEANING).max(), 0.1)

    def test_no_time_changes_nothing(self) -> None:
        tracker = Tracker()
        hold(tracker, LEANING, 1, gyro=np.array([0.1, 0.2, 0.3]))
        before = tracker.state
        tracker.run(ON_ITS_SIDE[None], np.ones((1, 3)), np.zeros((1, 1)))
        for name, value in before.items():
            np.testing.assert_allclose(tracker.state[name], value, atol=1e-6, err_msg=name)

    def test_heading_follows_the_gyroscope(self) -> None:
        tracker = Tracker()
        hold(tracker, LEVEL, 2)
        turned = hold(tracker, LEVEL, 1, gyro=np.array([0, 0, np.pi / 2]))[-1]
        np.testing.assert_allclose(turned, [np.sqrt(0.5), 0, 0, np.sqrt(0.5)], atol=0.005)

    def test_recovers_when_resumed_in_another_pose(self) -> None:
        for accel in (LEANING, ON_ITS_SIDE, UPSIDE_DOWN):
            for dt in (0.01, 0.001):
                tracker = Tracker()
                hold(tracker, LEVEL, 20)
                orientations = hold(tracker, accel, 6, dt=dt)
                self.assert_unit_length(orientations)
                self.assertLess(
                    tilt_error(orientations[round(3 / dt) :], accel).max(), 1, f"{accel}, dt {dt}"
                )

    def test_learns_the_bias_and_stays_put_through_an_hour_of_rest(self) -> None:
        tracker, bias = Tracker(), np.array([0.01, -0.005, 0.008])
        orientations = hold(tracker, LEANING, 3600, gyro=bias, dt=model.MAX_DT_S)
        self.assert_unit_length(orientations)
        self.assertLess(tilt_error(orientations[100:], LEANING).max(), 0.1)
        np.testing.assert_allclose(tracker.state["bias_in"], bias, atol=1e-5)

    def test_translation_is_not_taken_for_tilt(self) -> None:
        motions = {
            "slow": strokes(0.3, 1),
            "fast": strokes(1.5, 0.6),
            "shake": strokes(6, 0.05),
            "run": running,
        }
        for name, force in motions.items():
            for rate_hz in (50, 200, 1000):
                self.assertLess(carried(Tracker(), force, rate_hz), 2, f"{name} at {rate_hz} Hz")

    def test_no_weights_make_it_follow_fast_strokes(self) -> None:
        weights = model.untrained_weights(np.random.default_rng(0))
        weights["gains.bias"] = np.full(len(model.GAINS), 20.0)
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model.build(weights), Path(folder, "eager.onnx"))
            tracker = Tracker(Path(folder, "eager.onnx"))
        hold(tracker, LEVEL, 30)
        self.assertLess(carried(tracker, strokes(1.5, 0.6), 200), 3)

    def test_learns_the_bias_during_a_steady_turn(self) -> None:
        tracker, bias = Tracker(), np.array([0.01, -0.01, 0])
        orientations = hold(tracker, LEVEL, 600, gyro=bias + [0, 0, 0.7], dt=0.05)
        self.assertLess(tilt_error(orientations[-100:], LEVEL).max(), 0.2)
        np.testing.assert_allclose(tracker.state["bias_in"][:2], bias[:2], atol=2e-3)

    def test_recovers_when_resumed_on_its_side_in_motion(self) -> None:
        tracker = Tracker()
        hold(tracker, LEVEL, 20)
        orientations = hold(tracker, ON_ITS_SIDE, 15, gyro=np.array([1.0, 0, 0]))
        self.assertLess(tilt_error(orientations[1000:], ON_ITS_SIDE).max(), 2)

    def test_survives_the_extremes_that_the_manifest_allows(self) -> None:
        rng, tracker = np.random.default_rng(1), Tracker()
        accel, gyro = rng.choice([-1.0, 0.0, 1e-30, 1.0], (2, 3000, 3))
        self.assert_unit_length(
            tracker.run(160 * accel, 35 * gyro, rng.choice([0, 1e-9, 1e-3, 1], (3000, 1)))
        )
        self.assertLess(tilt_error(hold(tracker, LEANING, 20)[-1], LEANING), 1)

    @mock.patch.object(simulate, "MOVED_UNSEEN", 0)
    def test_beats_the_complementary_filter_on_unseen_motion(self) -> None:
        rng, ours, plain = np.random.default_rng(2), [], []
        for _ in range(8):
            accel, gyro, dt, up, _bias = simulate.episode(rng, 5000)
            ours.append(np.median(tilt_error(Tracker().run(accel, gyro, dt), up)))
            plain.append(np.median(quaternion.degrees_between(complementary_up(accel, gyro, dt), up)))
        self.assertLess(np.mean(ours), np.mean(plain) / 2)
