"""State: in memory, in a store that the command shares, and in snapshots."""

import json
import subprocess
import sys

import numpy as np
import tickwell
from small_apps import ROOT, SUM, TASKS, Case, imu

ONE = {"x": [1, 1, 1]}
RAMP = """
tick.rate_hz = 500
mode.ramp_in = "0s"
input.goal.shape = [1]
stage.torque = { kind = "rate_limit", from = "goal", per_tick = 1 }
output.torque.safe = 0
"""


class State(Case):
    def test_state_that_is_set_gives_the_same_future(self):
        app, other, rows = tickwell.load("demo"), tickwell.load("demo"), imu(50)
        first = app.run(rows)
        other.set_state(app.get_state())
        self.assert_same_bits(other.run(rows), app.run(rows))
        app.reset()
        self.assert_same_bits(app.run(rows), first)

    def test_each_tasks_state_is_set(self):
        app = tickwell.load(self.manifest(TASKS))
        app.set_state({"target": 50})
        app.set_state({"command": [0, 7]})
        self.assertEqual(
            {k: v.tolist() for k, v in app.get_state().items()}, {"target": [50], "command": [0, 7]}
        )
        outputs = app.run({"goal": [0] * 3, "bias": [0] * 3})
        self.assertEqual(
            (outputs["command"][-1].tolist(), app.get_state()["target"].item()), ([0.25, 6.25], 49)
        )

    def test_bad_state_is_refused_whole(self):
        self.model(SUM)
        app = tickwell.load(self.manifest('[model.m]\nfile = "model.onnx"\n[state.h0]\nrange = [-5, 5]'))
        for state, words in [
            ({"h0": [1, np.nan, 1]}, r"h0\[1\] is NaN"),
            ({"h0": [1, 1, 6]}, "outside `range`"),
            ({"h0": [1, 1]}, "shape 1x3"),
            ({"h0": [1, 1, 1], "h1": 0}, "`h1` is no state"),
        ]:
            self.assertRaisesRegex(tickwell.InputError, words, app.set_state, state)
        self.assertFalse(app.get_state()["h0"].any())

    def test_rewind(self):
        app = self.summer()
        app.run({"x": np.ones((3, 3))})
        app.rewind(2)
        self.assertEqual(app.step(ONE)["y"].tolist(), [[4] * 3])
        self.assertRaisesRegex(tickwell.Error, "cannot rewind 3", app.rewind, 3)

    def test_an_app_that_drives_actuators_restarts_after_a_pause(self):
        app = self.summer()
        app.drive_actuators(100)
        self.assertEqual([app.step(ONE, time)["y"][0, 0] for time in (0, 50, 500)], [2, 4, 2])


class Store(Case):
    def test_python_and_the_command_resume_from_each_other(self):
        rows, store = imu(90), self.folder / "app.store"
        wanted = self.by_command("demo", rows)["orientation"]
        parts = [{name: array[start : start + 30] for name, array in rows.items()} for start in (0, 30, 60)]
        with tickwell.load("demo", store) as app:
            self.assertFalse(app.resumed)
            got = [app.run(parts[0])]
        got.append(self.by_command("demo", parts[1], "--store", store))
        with tickwell.load("demo", store) as app:
            self.assertEqual((app.resumed, app.tick), (True, 60))
            got.append(app.run(parts[2]))
        self.assertEqual(np.concatenate([part["orientation"] for part in got]).tobytes(), wanted.tobytes())

    def test_state_is_saved_however_a_script_ends(self):
        model = self.model(SUM)
        for number, end in enumerate(["pass", "raise KeyboardInterrupt", "app.checkpoint(); os._exit(9)"]):
            store = self.folder / f"{number}.store"
            script = "import os, sys, tickwell; app = tickwell.load(*sys.argv[1:], const={'gain': 2})"
            script += f"; app.step({ONE}); {end}"
            subprocess.run([sys.executable, "-c", script, model, store], capture_output=True)
            self.assertEqual(self.summer(store=store).get_state()["h0"].tolist(), [[1] * 3], end)

    def test_snapshots_are_those_of_the_command(self):
        store = self.folder / "app.store"
        app = self.summer(store=store)
        app.step(ONE)
        app.save_snapshot("warm")
        app.save_snapshot("spare")
        app.step(ONE)
        app.load_snapshot("warm")
        app.delete_snapshot("spare")
        self.assertEqual((app.step(ONE)["y"].tolist(), app.snapshots()), ([[4] * 3], ["warm"]))
        self.assertRaisesRegex(tickwell.Error, "spare", app.load_snapshot, "spare")
        app.checkpoint()
        self.assertEqual(app.store_report()["durable_tick"], 3)
        app.close()
        shown = json.loads(self.command("state", "show", store, "--json").stdout)
        self.assertEqual([snapshot["name"] for snapshot in shown["snapshots"]], ["warm"])

    def test_another_models_store_and_another_kind_of_file_are_refused(self):
        store, notes = self.folder / "app.store", self.folder / "notes.txt"
        self.summer(store=store).close()
        notes.write_text("precious")
        self.assertRaisesRegex(tickwell.Error, "on-mismatch", tickwell.load, "demo", store)
        self.assertRaisesRegex(tickwell.Error, "notes.txt", tickwell.load, "demo", notes)
        self.assertEqual(notes.read_text(), "precious")
        with tickwell.load("demo", store, on_mismatch="reset") as app:
            self.assertFalse(app.resumed)

    def test_calls_that_need_a_store_or_an_open_app(self):
        app = self.summer()
        self.assertIsNone(app.store_report())
        self.assertRaisesRegex(tickwell.Error, "no store", app.save_snapshot, "a")
        app.close()
        app.close()
        self.assertRaisesRegex(tickwell.Error, "closed", app.step, ONE)


class LifeCycle(Case):
    def test_arming_a_guard_and_a_stop_that_outlasts_the_script(self):
        joint, store = ROOT / "runtime/c/examples/joint.toml", self.folder / "app.store"

        def torques(angle):
            return app.run({"angle": np.full(200, angle)})["torque"].ravel()

        with tickwell.load(joint, store) as app:
            self.assertEqual((torques(0).max(), app.mode), (0, "disarmed"))
            app.arm()
            ramp = torques(0)
            self.assertEqual((ramp[-1], app.mode), (20, "running"))
            self.assertLess(np.diff(ramp, prepend=0).max(), 0.5)
            app.disarm()
            self.assertEqual((torques(0).max(), app.mode), (0, "disarmed"))
            app.arm()
            torques(0)
            self.assertEqual((abs(torques(3)).max(), app.mode), (0, "stopped"))
            self.assertIn("limit", app.mode_cause)
        with tickwell.load(joint, store) as app:
            self.assertRaisesRegex(tickwell.Error, "stop", app.arm)
            app.clear()
            app.arm()
            self.assertEqual(torques(0)[-1], 20)
            app.stop()
            app.reset()
            self.assertEqual((torques(0).max(), app.mode), (0, "stopped"))

    def test_a_stop_with_no_step_after_it_outlasts_a_kill(self):
        paths = self.manifest(RAMP), self.folder / "app.store"
        script = "import os, sys, tickwell; app = tickwell.load(*sys.argv[1:]); app.stop(); os._exit(0)"
        subprocess.run([sys.executable, "-c", script, *paths], check=True)
        self.assertEqual(self.enterContext(tickwell.load(*paths)).mode, "stopped")

    def test_an_armed_app_keeps_its_state(self):
        app = tickwell.load(self.manifest(RAMP), self.folder / "app.store")
        app.save_snapshot("cold")
        app.arm()
        app.run({"goal": [100] * 20})
        for call in (
            lambda: app.rewind(9),
            lambda: app.set_state({"torque": 0}),
            lambda: app.load_snapshot("cold"),
        ):
            self.assertRaisesRegex(tickwell.Error, "is armed", call)
        self.assertEqual(app.step({"goal": 100})["torque"], 21)

    def test_an_app_without_one_refuses_to_arm(self):
        app = self.summer()
        self.assertEqual((app.mode, app.mode_cause), (None, None))
        self.assertRaisesRegex(tickwell.Error, r"\[mode\]", app.arm)
