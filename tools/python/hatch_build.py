"""Builds the workspace with cargo, and puts the native module and the executables into the wheel.

It builds the whole workspace because cargo chooses the dependencies' features by what is built. A part
would share almost nothing with an earlier `cargo build --release --workspace`.
"""

import json
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

BUILD = "cargo build --release --workspace --locked --message-format=json-render-diagnostics"
EXECUTABLES = ["tickwell", "tickwell-knowledge", "tickwell-net"]
MODULE = "tickwell/_native.abi3.so"


class Cargo(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not shutil.which("cargo"):
            raise SystemExit("tickwell is built with Rust, and there is no `cargo` on PATH; install Rust")
        done = subprocess.run(BUILD.split(), cwd=self.root, stdout=subprocess.PIPE, check=True)
        messages = map(json.loads, done.stdout.splitlines())
        built = {Path(file).name: file for message in messages for file in message.get("filenames", [])}
        if version == "editable":
            Path(self.root, MODULE).unlink(missing_ok=True)
            Path(self.root, MODULE).symlink_to(built["libtickwell_python.so"])
        else:
            build_data["force_include"][built["libtickwell_python.so"]] = MODULE
        build_data["shared_scripts"] = {built[name]: name for name in EXECUTABLES}
        build_data["pure_python"] = False
        build_data["tag"] = "cp39-abi3-" + sysconfig.get_platform().replace("-", "_")
