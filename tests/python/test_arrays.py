"""Every type, stride and shape of array is read by its values, or refused."""

import warnings

import numpy as np
import tickwell
from small_apps import Case

TYPES = {"float": "f4", "float16": "f2", "double": "f8", "uint8": "u1", "int8": "i1"}
TYPES |= {"int32": "i4", "int64": "i8", "bool": "?"}


class Arrays(Case):
    def mirror(self, kind="float", shape="2, 3"):
        return tickwell.load(self.model(f"({kind}[{shape}] x) => ({kind}[{shape}] y) {{ y = Identity(x) }}"))

    def test_every_type_is_read_by_value_into_every_other(self):
        values = np.array([[1, 0, 0], [1, 1, 0]])
        for kind, own in TYPES.items():
            app = self.mirror(kind)
            self.assertEqual(app.inputs["x"].dtype, own)
            for given in [*TYPES.values(), "i2", "u2", "u4", "u8", "g", ">f4", ">f8", ">i4", ">i8"]:
                with self.subTest(own=own, given=given):
                    self.assert_same_bits(app.step({"x": values.astype(given)}), {"y": values.astype(own)})

    def test_every_layout_is_read_by_value(self):
        for shape in (2, 3), (32, 64):
            app, count = self.mirror(shape=str(shape)[1:-1]), shape[0] * shape[1]
            for dtype in "f4", "f8":
                plain = (np.arange(count).reshape(shape) / 7).astype(dtype)
                views = [plain, np.asfortranarray(plain), plain[::-1, ::-1], plain.repeat(2, 1)[:, ::2]]
                views += [np.broadcast_to(plain[1], shape), plain[None, :, None], np.ma.array(plain)]
                views += [np.frombuffer(b"-" + plain.tobytes(), dtype, offset=1).reshape(shape)]
                views += [np.rec.fromarrays([plain + 1, plain])["f1"], memoryview(plain), plain.tolist()]
                for view in views:
                    wanted = np.array(view, "f").reshape(shape)
                    self.assert_same_bits(app.step({"x": view}), {"y": wanted})
                    rows = np.broadcast_to(view, (2, *np.shape(view)))
                    self.assert_same_bits(app.run({"x": rows}), {"y": np.array([wanted] * 2)})

    def test_what_cannot_be_read_exactly_is_refused_and_changes_nothing(self):
        ones = np.ones((2, 3), "f")
        refusals = {
            "float": [
                (ones.T, "shape 2x3, and its array has shape 3x2"),
                (ones.ravel(), "shape 6"),
                (ones[0], "shape 3"),
                (ones[:0], "shape 0x3"),
                (1.0, "shape scalar"),
                (None, "nothing feeds"),
                (ones.astype("c8"), "complex64"),
                (ones.astype("m8[s]"), "timedelta"),
                (ones.astype("U2"), "real numbers"),
                (ones.astype("O"), "object"),
                (ones.view("V4"), "real numbers"),
                (np.ma.masked_equal(ones, 1), "masked"),
                ([[1, 2, 3], [4]], "not an array"),
            ],
            "uint8": [(ones * bad, "cannot take") for bad in (0.5, -1, 256, np.nan)],
            "int64": [(np.full((2, 3), bad), "cannot take") for bad in (2.0**53, np.uint64(2**63), np.inf)],
            "bool": [(np.full((2, 3), 2, "u1"), "cannot take 2")],
        }
        for kind, cases in refusals.items():
            app = self.mirror(kind)
            for value, words in cases:
                with self.subTest(kind=kind, words=words), warnings.catch_warnings(action="error"):
                    self.assertRaisesRegex(tickwell.InputError, words, app.step, {"x": value})
            self.assertEqual(app.tick, 0)

    def test_large_integers_keep_every_bit(self):
        values = [[2**63 - 1, -(2**63), 2**53 + 1]] * 2
        self.assertEqual(self.mirror("int64").step({"x": values})["y"].tolist(), values)

    def test_names_are_checked(self):
        app, x = self.summer(), [1, 2, 3]
        for inputs, words in [
            ({}, "nothing feeds the input `x`"),
            ({"X": x}, "did you mean `x`"),
            ({"x": x, 7: x}, "`7` is no input"),
            ({"x": x, "h0": x}, "it is state"),
            (np.array(x), "by name"),
            ("imu.csv", r"tickwell\.run"),
        ]:
            self.assertRaisesRegex(tickwell.InputError, words, app.step, inputs)
        self.assertRaisesRegex(tickwell.InputError, "no tick axis", app.run, {"x": 1})
        self.assertEqual(app.run({"x": np.ones((0, 3))})["y"].shape, (0, 1, 3))

    def test_results_are_the_callers_own(self):
        app = self.summer()
        first = app.step({"x": [1, 2, 3]})["y"]
        app.get_state()["h0"][:] = 99
        app.step({"x": [1, 2, 3]})["y"][:] = 99
        self.assertEqual(app.step({"x": [0, 0, 0]})["y"].tolist(), [[4, 8, 12]])
        app.close()
        self.assertEqual(first.tolist(), [[2, 4, 6]])
