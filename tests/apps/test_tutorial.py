"""Follows docs/tutorial.md block by block, as its reader would. It needs torch, onnx and onnxscript."""

import importlib.util
import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("TICKWELL_BIN", ROOT / "target/release/tickwell")).resolve()


@unittest.skipUnless(importlib.util.find_spec("torch"), "PyTorch is not installed")
class Tutorial(unittest.TestCase):
    def test_every_step(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        path = os.pathsep.join([str(BINARY.parent), str(Path(sys.executable).parent), os.environ["PATH"]])
        (_, export), *steps = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
        (folder / "export.py").write_text(export)
        for language, text in steps:
            if language == "toml":
                (folder / "app.toml").write_text(text)
                continue
            command = [sys.executable, "-c", text] if language == "python" else ["sh", "-ec", text]
            done = subprocess.run(
                command, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
            )
            self.assertEqual(done.returncode, 0, text + done.stdout + done.stderr)
        self.assertEqual((folder / "out.csv").read_text().splitlines()[0], "t,moving")
        self.assertRegex(done.stdout + done.stderr, r"[Rr]esum.*\b200\b")


if __name__ == "__main__":
    unittest.main()
