"""models/apps/fetch.py, with pip confined to a folder of made-up wheels."""

import hashlib
import os
import sys
import tempfile
import unittest
import zipfile
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "models/apps"))
import fetch  # noqa: E402

MODEL = b"the weights"
WEIGHTS = fetch.Weights("maker==1.0", "maker/net.onnx", hashlib.sha256(MODEL).hexdigest())


class Fetch(unittest.TestCase):
    def setUp(self):
        self.wheels, self.folder = (Path(self.enterContext(tempfile.TemporaryDirectory())) for _ in range(2))
        self.enterContext(mock.patch.dict(os.environ, PIP_NO_INDEX="1", PIP_FIND_LINKS=str(self.wheels)))

    def publish(self, model):
        with zipfile.ZipFile(self.wheels / "maker-1.0-py3-none-any.whl", "w") as wheel:
            wheel.writestr(WEIGHTS.member, model)
            wheel.writestr(
                "maker-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: maker\nVersion: 1.0\n"
            )
            wheel.writestr("maker-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\n")

    def test_the_model_is_written_once(self):
        self.publish(MODEL)
        self.assertEqual(fetch.fetch(WEIGHTS, self.folder).read_bytes(), MODEL)
        self.publish(b"not asked for again")
        self.assertEqual([fetch.fetch(WEIGHTS, self.folder)], list(self.folder.iterdir()))

    def test_another_model_is_refused(self):
        self.publish(b"other weights")
        with self.assertRaisesRegex(ValueError, WEIGHTS.sha256):
            fetch.fetch(WEIGHTS, self.folder)
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_a_file_of_the_same_name_is_kept(self):
        (self.folder / "net.onnx").write_bytes(b"mine")
        with self.assertRaisesRegex(ValueError, "move it away"):
            fetch.fetch(WEIGHTS, self.folder)
        self.assertEqual((self.folder / "net.onnx").read_bytes(), b"mine")


if __name__ == "__main__":
    unittest.main()
