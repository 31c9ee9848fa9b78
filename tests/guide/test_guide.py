"""Follows the guide block by block, as its reader would.

The word after a block's language says what to do with it: a file name saves it, `output` is what the
commands before it must end with, `hardware` needs a board or an emulator and is left out, and so is
`install`, which the test does in its own way. Any other `sh` or `python` block is run.
TICKWELL_BIN names the command, and TORCH_PYTHON a Python with PyTorch.
"""

import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("TICKWELL_BIN", ROOT / "target/release/tickwell")).resolve()
PYTHON = os.environ.get("TORCH_PYTHON", sys.executable)
CORPUS = Path(os.environ.get("TICKWELL_SHARED", ROOT.parent / "shared")).resolve() / "corpus"
HAS_TORCH = subprocess.run([PYTHON, "-c", "import torch"], capture_output=True).returncode == 0


class Guide(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        tools = self.folder / "bin"
        tools.mkdir()
        (tools / "python").write_text(f'#!/bin/sh\nexec "{PYTHON}" "$@"\n')
        (tools / "python").chmod(0o755)
        self.environment = os.environ | {
            "PATH": os.pathsep.join([str(tools), str(BINARY.parent), os.environ["PATH"]]),
            "XDG_STATE_HOME": str(self.folder / "state"),
            "XDG_CONFIG_HOME": str(self.folder / "config"),
            "XDG_CACHE_HOME": str(ROOT / "target/board"),
        }

    def follow(self, page, python=PYTHON):
        """Gives all that the page's commands printed."""
        printed, last = "", ""
        blocks = re.findall(r"```(\w+) ?(\S*)\n(.*?)```", (ROOT / "docs/guide" / page).read_text(), re.S)
        for language, word, text in blocks:
            if word == "output":
                self.assertEqual(last.splitlines()[-text.count("\n") :], text.splitlines())
            elif "." in word:
                (self.folder / word).write_text(text)
            elif language in ("sh", "python") and word not in ("hardware", "install"):
                done = subprocess.run(
                    [python, "-c", text] if language == "python" else ["bash", "-ec", text],
                    cwd=self.folder,
                    env=self.environment,
                    capture_output=True,
                    text=True,
                    timeout=1200,
                )
                self.assertEqual(done.returncode, 0, text + done.stdout + done.stderr)
                printed, last = printed + done.stdout + done.stderr, done.stdout
        return printed

    def test_first_app_and_devices(self):
        self.assertRegex(self.follow("first-app.md"), r"resum.*\b1,?000\b")
        self.follow("devices.md")

    @unittest.skipUnless(HAS_TORCH or "TORCH_PYTHON" in os.environ, "needs PyTorch")
    def test_own_model(self):
        self.follow("own-model.md")
        self.assertEqual((self.folder / "out.csv").read_text().splitlines()[0], "t,moving")

    def test_ros_can_zenoh(self):
        self.follow("ros-can-zenoh.md")

    @unittest.skipUnless(CORPUS.is_dir(), f"there is no corpus at {CORPUS}")
    def test_walking(self):
        (self.folder / "models").symlink_to(ROOT / "models")
        (self.folder / "weights").symlink_to(CORPUS / "models/g1_history")
        (self.folder / "scene").symlink_to(CORPUS / "data/g1_scene")
        self.assertIn("m ahead", self.follow("walking.md", sys.executable))

    def test_cameras(self):
        self.follow("cameras.md")

    def test_state(self):
        self.assertRegex(self.follow("state.md"), r"resum.*\b500\b")

    def test_timing(self):
        self.follow("timing.md")
        self.assertIn("<svg", (self.folder / "head.html").read_text())

    def test_assistant(self):
        self.assertIn("sources: /notes/today.md", self.follow("assistant.md"))

    def test_tasks(self):
        self.assertIn("joint/planner: 50 ticks", self.follow("tasks.md"))

    def test_python(self):
        self.follow("python.md", sys.executable)

    def test_c(self):
        prefix = self.folder / "prefix"
        subprocess.run([ROOT / "runtime/c/install", prefix, BINARY.parent], check=True, capture_output=True)
        self.environment |= {"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig", "LD_LIBRARY_PATH": f"{prefix}/lib"}
        self.follow("c.md")

    def test_flashing(self):
        self.assertIn("staged", self.follow("flashing.md"))

    def test_fleet(self):
        self.assertIn("wrote unit-7.trace", self.follow("fleet.md"))

    def test_every_link_in_the_docs_leads_somewhere(self):
        def anchors(page):
            headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
            return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}

        broken = []
        for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
            prose = re.sub(r"```.*?```|`[^`\n]*\]\([^`\n]*`", "", page.read_text(), flags=re.S)
            for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
                target = page.parent / path if path else page
                if not target.exists() or (anchor and anchor not in anchors(target)):
                    broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
        self.assertEqual(broken, [], "\n".join(broken))


if __name__ == "__main__":
    unittest.main()
