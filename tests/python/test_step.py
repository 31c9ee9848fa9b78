"""Loading and stepping: the command's bits and messages, time, faults and threads."""

import json
import os
import pickle
import signal
import sys
import threading
import unittest
import warnings
from pathlib import Path

import numpy as np
import tickwell
from small_apps import CLOCK, ROOT, SUM, TASKS, Case, imu, stepped

CORPUS = Path(os.environ.get("TICKWELL_SHARED", ROOT.parent / "shared")) / "corpus"
# A few milliseconds of work for each tick.
HEAVY = """(float[256, 256] x) => (float[256, 256] y) {
    a = MatMul(x, x)
    b = MatMul(a, x)
    c = MatMul(b, x)
    y = MatMul(c, x)
}"""


class Bits(Case):
    def test_steps_and_runs_give_the_commands_bits(self):
        rows = imu(200)
        rows["dt"][0] = 0
        wanted = self.by_command("demo", rows)
        self.assert_same_bits(stepped(tickwell.load("demo"), rows), wanted)
        self.assert_same_bits(tickwell.load("demo").run(np.load(self.folder / "in.npz")), wanted)
        self.assert_same_bits(tickwell.run("demo", self.folder / "in.npz"), wanted)

    def test_a_model_a_manifest_its_folder_and_a_bundle_load(self):
        model = self.model(SUM.replace("[1, 3]", "[n, 3]"))
        bare = tickwell.load(model, None, {"h0": "hn"}, {"gain": np.float32(2)}, {"x": (2, 3), "h0": [2, 3]})
        manifest = self.manifest(
            '[model.m]\nfile = "model.onnx"\nconst = { gain = 2 }\nshape = { x = [2, 3], h0 = [2, 3] }'
        )
        bundle = self.folder / "-a b=c.bundle"
        self.command("compile", manifest, "-o", bundle)
        for app in bare, tickwell.App(bundle), *map(tickwell.load, [manifest, str(self.folder), bundle]):
            self.assertEqual(app.inputs, {"x": tickwell.Port("x", np.dtype("f"), (2, 3), (), None)})
            self.assertEqual(app.run({"x": np.ones((3, 2, 3))})["y"][:, 1, 2].tolist(), [2, 4, 6])

    def test_a_constant_too_long_for_a_command_line_keeps_its_bits(self):
        model = self.model("(float[9000] x, float[9000] k) => (float[9000] y) { y = Add(x, k) }")
        k, x = np.random.default_rng(1).normal(size=9000).astype("f"), np.zeros(9000, "f")
        self.assertGreater(len(json.dumps(k.tolist())), 128 << 10)
        self.assert_same_bits(tickwell.load(model, const={"k": k}).step({"x": x}), {"y": k})
        file = self.folder / "k=1.json"
        file.write_text(json.dumps(k.tolist()), "utf-16")
        self.assert_same_bits(self.by_command(model, {"x": x[None]}, f"--const=k=@{file}"), {"y": k[None]})
        self.assertIn("cannot read absent", self.command("inspect", model, "--const=k=@absent").stderr)

    def test_a_bundle_of_the_first_release_loads(self):
        rows, bundle = imu(20), ROOT / "tests/fixtures/v1-demo.bundle"
        self.assert_same_bits(tickwell.load(bundle).run(rows), self.by_command(bundle, rows))

    def test_tasks_give_the_commands_bits(self):
        rows = {"goal": np.linspace(0, 9, 300, dtype="f"), "bias": np.linspace(1, -1, 300, dtype="f")}
        manifest = self.manifest(TASKS)
        wanted, app = self.by_command(manifest, rows), tickwell.load(manifest)
        self.assertGreater(wanted["command"][-1, 0], 8)
        self.assert_same_bits(stepped(app, rows), wanted)
        app.reset()
        for tick, (goal, bias) in enumerate(zip(*rows.values(), strict=True)):
            outputs = app.step({"goal": None if tick % 10 else goal, "bias": bias})
            self.assert_same_bits(outputs, {"command": wanted["command"][tick]})
        with self.assertRaisesRegex(tickwell.InputError, "(?s)nothing feeds the input `goal`.*None"):
            app.step({"bias": 0})

    @unittest.skipUnless(CORPUS.is_dir(), "needs the corpus")
    def test_published_models_give_the_commands_bits(self):
        for name, case in json.loads((CORPUS / "cases.json").read_text()).items():
            with self.subTest(name), np.load(CORPUS / f"golden/{name}.in.npz") as golden:
                rows, recording = {port: array[:8] for port, array in golden.items()}, self.folder / "in.npz"
                np.savez(recording, **rows)
                binding = {"state": case.get("state"), "const": case.get("constants")}
                binding |= {"shape": case.get("shapes"), "input": recording}
                wanted = tickwell.run(CORPUS / case["model"], **binding)
                self.assert_same_bits(stepped(tickwell.load(CORPUS / case["model"], **binding), rows), wanted)


class Messages(Case):
    def test_a_refusal_has_the_commands_words(self):
        broken = self.manifest('[stage.a]\nkind = "scael"')
        for target, keywords, flags in [
            (self.folder / "absent.onnx", {}, []),
            (broken, {}, []),
            (self.model(SUM), {"state": {"h0": "nh"}}, ["--state=h0=nh"]),
        ]:
            with self.assertRaises(tickwell.Error) as caught:
                tickwell.load(target, **keywords)
            self.assertEqual(f"error: {caught.exception}\n", self.command("run", target, *flags).stderr)

    def test_bad_keywords_are_named(self):
        for keywords, words in [
            ({"precison": "f16"}, "--precison"),
            ({"shape": {"x": [0]}}, "at least 1"),
            ({"const": {"gain": "much"}}, "must be a number"),
            ({"const": {"gain": np.full(1 << 20, 1 / 3)}}, "over 16 MiB"),
            ({"on_mismatch": "merge"}, "refuse, carry or reset"),
        ]:
            with self.assertRaisesRegex(tickwell.Error, words):
                tickwell.load(self.model(SUM), **keywords)

    def test_what_the_compiler_assumed_is_logged(self):
        with self.assertLogs("tickwell") as log:
            tickwell.load(self.model(SUM))
        self.assertRegex(log.output[0], "h0.*hn")

    def test_cores_that_go_unused_are_logged(self):
        with self.assertNoLogs("tickwell"):
            tickwell.load(self.manifest(TASKS))
        with self.assertLogs("tickwell") as log:
            tickwell.load(self.manifest(TASKS.replace("budget =", "cores = 2\nbudget =")))
        self.assertRegex("".join(log.output), "task `planner` has `cores = 2`")


class Time(Case):
    def test_dt_comes_from_the_input_the_time_or_the_rate(self):
        app = tickwell.load(self.manifest(CLOCK), rate=250)
        ticks = [app.step({}), app.step({}), app.step({}, 5_000_000), app.step({"dt": 0}, 9_000_000)]
        ticks += [app.step({"dt": 7}), app.step({}, np.int64(18_000_000))]
        self.assertEqual([tick["same"].item() for tick in ticks], [4, 4, 1, 0, 7, 2])
        app.reset()
        self.assertEqual(app.run({}, [0, 3_000_000])["same"].ravel().tolist(), [4, 3])

    def test_a_time_that_is_unknown_or_goes_back_is_refused(self):
        app = tickwell.load(self.manifest(CLOCK))
        app.step({}, 10)
        for call, words in [
            (lambda: app.step({}), "no rate"),
            (lambda: app.step({}, 9), "at least 10"),
            (lambda: app.step({}, -1), "at least 10"),
            (lambda: app.run({}, [20, 30, 29]), "backwards at row 2"),
            (lambda: app.run({}, [20.5]), "cannot take 20.5"),
            (lambda: app.run({"dt": [1, 2]}, [20]), "2 ticks and `time_ns` has 1"),
            (lambda: app.run({}), "give time_ns"),
        ]:
            self.assertRaisesRegex(tickwell.InputError, words, call)
        self.assertEqual(app.tick, 1)


class Faults(Case):
    def test_a_bad_sample_is_rejected_counted_and_warned_of_once(self):
        app = self.summer()
        app.step({"x": [1, 2, 3]})
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            held = [app.step({"x": [0, bad, 0]})["y"].tolist() for bad in (np.nan, np.inf)]
        self.assertEqual(held, [[[2, 4, 6]]] * 2)
        self.assertEqual([(it.category, it.filename) for it in caught], [(tickwell.RejectedTick, __file__)])
        self.assertEqual((app.fault, app.rejected_ticks), ("an input is not finite (x[1] is inf)", 2))
        self.assertEqual((app.step({"x": [1, 1, 1]})["y"].tolist(), app.fault), ([[4, 6, 8]], None))

    def test_a_fault_of_another_task_is_not_silent(self):
        app = tickwell.load(self.manifest(TASKS))
        with self.assertWarnsRegex(tickwell.RejectedTick, r"task `planner`.*goal\[0\] is NaN"):
            app.run({"goal": [np.nan] * 3, "bias": [0] * 3})

    def test_a_policy_to_stop_raises_with_the_safe_outputs(self):
        self.model(SUM)
        text = 'model.m = { file = "model.onnx", const.gain = 1 }\noutput.y.safe = -1\nfault.action = "stop"'
        app = tickwell.load(self.manifest(text))
        with self.assertRaisesRegex(tickwell.Halted, r"^the app's policy.*tick 1.*NaN\)$") as caught:
            app.run({"x": [[1] * 3, [np.nan] * 3, [1] * 3]})
        sent = pickle.loads(pickle.dumps(caught.exception))
        self.assertEqual((sent.outputs["y"][:, 0, 0].tolist(), app.tick), ([1, -1], 2))


class Threads(Case):
    def test_a_long_step_releases_the_gil(self):
        app, x = tickwell.load(self.model(HEAVY)), {"x": np.zeros((256, 256), "f")}
        # With so long an interval, the other thread runs only when this one lets go.
        self.addCleanup(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(1000)
        for call in lambda: app.step(x), lambda: app.run({"x": x["x"][None]}):
            call()
            gate, woken = threading.Event(), []
            other = threading.Thread(target=lambda gate, woken: woken.append(gate.wait()), args=(gate, woken))
            other.start()
            gate.set()
            for _ in range(5000):
                if not woken:
                    call()
            self.assertEqual(woken, [True])
            other.join()

    def test_threads_that_share_an_app_take_turns(self):
        app, rows = self.summer(), {"x": np.ones((500, 3), "f")}
        threads = [
            threading.Thread(target=work, args=(app, rows)) for work in [stepped, tickwell.App.run] * 2
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        self.assertEqual(app.get_state()["h0"].tolist(), [[2000] * 3])

    def test_ctrl_c_ends_a_long_run(self):
        app, ticks = tickwell.load("demo"), 2_000_000
        rows = {"accel": np.ones((ticks, 3), "f"), "gyro": np.zeros((ticks, 3), "f")}

        def interrupt(*_):
            if app.tick:
                raise KeyboardInterrupt
            signal.setitimer(signal.ITIMER_REAL, 0.01)

        self.addCleanup(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, interrupt))
        interrupt()
        self.assertRaises(KeyboardInterrupt, app.run, rows)
        self.assertLess(app.tick, ticks)
