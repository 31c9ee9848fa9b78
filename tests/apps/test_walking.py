"""The g1-walk app with its published policy, against the G1 in MuJoCo. It needs the module `tickwell`.

No test depends on how fast the machine is. `walk.py --live` is the run in real time.
"""

import json
import subprocess
import sys
import tempfile
import time
import unittest
from contextlib import suppress
from pathlib import Path

import numpy as np
import tickwell
from test_apps import BINARY, CORPUS, ROOT

sys.path.append(str(ROOT / "models/apps/g1-walk"))
from walk import APP, PERIOD_NS, Link, Robot, running, walk  # noqa: E402

SCENE = CORPUS / "data/g1_scene/scene_29dof.xml"
WEIGHTS = CORPUS / "models/g1_history"
SECOND = 500


class Watched(Robot):
    """Holds every torque to the limits in the scene, which MuJoCo would otherwise apply unseen."""

    def __init__(self, joints):
        super().__init__(SCENE, joints, 0.5)
        self.limits = self.model.actuator_ctrlrange[self.motors, 1]
        self.torques, self.heights = [], []

    def drive(self, torque):
        assert (np.abs(torque) <= self.limits).all(), torque
        self.torques.append(np.abs(torque).max())
        self.heights.append(self.data.qpos[2])
        super().drive(torque)


@unittest.skipUnless(CORPUS.is_dir(), f"there is no corpus at {CORPUS}")
class Walking(unittest.TestCase):
    def setUp(self):
        self.store = Path(self.enterContext(tempfile.TemporaryDirectory())) / "g1.store"
        self.app = self.load()
        self.robot = Watched(self.app.outputs["torque"].columns)

    def load(self):
        return self.enterContext(tickwell.load(APP, weights=WEIGHTS, store=self.store))

    def greatest(self, ticks):
        """The greatest torque of the next ticks."""
        for _ in range(ticks):
            self.robot.drive(self.app.step(self.robot.sense())["torque"])
        return max(self.robot.torques[-ticks:])

    def test_it_walks_twelve_metres_in_thirty_seconds(self):
        walk(self.app, self.robot, 30 * SECOND)
        self.assertGreater(self.robot.data.qpos[0], 12)
        self.assertGreater(min(self.robot.heights), 0.7)
        self.assertEqual((self.app.mode, self.app.rejected_ticks), ("running", 0))
        # Its knees start 0.3 rad from the default pose, which would be 45 N m without the ramp.
        self.assertLess(max(self.robot.torques[:3]), 2)

    def test_a_stop_lasts_across_a_restart(self):
        walk(self.app, self.robot, 2 * SECOND)
        self.app.stop()
        self.assertEqual(self.greatest(10), 0)
        self.app.close()
        self.app = self.load()
        self.assertRaisesRegex(tickwell.Error, "stop", self.app.arm)
        self.assertEqual((self.greatest(SECOND), self.app.mode), (0, "stopped"))

    def test_a_fall_stops_it(self):
        walk(self.app, self.robot, 2 * SECOND)
        self.robot.data.body("torso_link").xfrc_applied[1] = 400
        self.assertGreater(self.greatest(2 * SECOND), 20)
        self.assertEqual((self.greatest(SECOND), self.app.mode), (0, "stopped"))
        self.assertIn("fallen", self.app.mode_cause)

    def test_a_sensor_that_was_silent_does_not_bring_the_motion_back(self):
        walk(self.app, self.robot, 2 * SECOND)
        self.robot.drive(self.app.step(self.robot.sense(), time_ns=3 * 10**9)["torque"])
        self.assertEqual((self.robot.torques[-1], self.greatest(SECOND), self.app.mode), (0, 0, "disarmed"))

    def test_a_restart_moves_nothing_until_it_is_armed_and_then_starts_from_rest(self):
        walk(self.app, self.robot, 2 * SECOND)
        self.app.close()
        self.app = self.load()
        self.assertEqual((self.greatest(SECOND // 10), self.app.mode), (0, "disarmed"))
        self.robot = Watched(self.app.outputs["torque"].columns)
        walk(self.app, self.robot, 2 * SECOND)
        self.assertLess(max(self.robot.torques[:3]), 2)
        self.assertGreater(min(self.robot.heights), 0.7)

    def frames(self, link, done, feeds):
        """Takes torques from the link until `done` likes one. The robot hangs still, as in a harness."""
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            if feeds:
                link.send(self.robot.sense(), time.monotonic_ns())
            time.sleep(PERIOD_NS / 1e9)
            with suppress(BlockingIOError):
                while True:
                    torque = link.receive(0)
                    self.assertTrue((np.abs(torque) <= self.robot.limits).all(), torque)
                    if done(torque):
                        return
        self.fail("the torques never came")

    def ctl(self, link, *words):
        """Its reply. Samples go on meanwhile."""
        command = [BINARY, "ctl", "--store", self.store, *words, "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            self.frames(link, lambda _: process.poll() is not None, feeds=True)
            return process.stdout.read()

    def arm(self, link):
        """A busy machine can starve the app, which then rightly disarms, so this asks until it moves."""
        for _ in range(100):
            self.ctl(link, "arm")
            seen = []
            self.frames(
                link, lambda torque, seen=seen: seen.append(torque.any()) or len(seen) > 20, feeds=True
            )
            if seen[-1]:
                return
        self.fail("it never moved")

    def assert_at_rest(self, link):
        """Samples come, and no torque does."""
        seen = []
        self.frames(link, lambda torque: seen.append(torque.any()) or len(seen) > 100, feeds=True)
        self.assertFalse(any(seen))

    def test_over_udp_silence_a_kill_and_a_restart_each_end_in_zero_torque(self):
        self.app.close()
        link, flags = Link(), ["--store", str(self.store)]
        self.enterContext(link.socket)
        with running(link, WEIGHTS, *flags, command=BINARY) as process:
            self.arm(link)
            self.frames(link, lambda torque: not torque.any(), feeds=False)
            self.assert_at_rest(link)
            self.arm(link)
            process.kill()
            self.frames(link, lambda torque: not torque.any(), feeds=False)
        with running(link, WEIGHTS, *flags, command=BINARY):
            self.assert_at_rest(link)
            status = json.loads(self.ctl(link, "status"))
            self.assertIn(status["mode"]["mode"], ("stopped", "disarmed"))
