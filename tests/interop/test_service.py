"""A board's supervisor, over an app whose samples come from the network."""

import os
import socket
import subprocess
import threading
from unittest import mock

from support import BINARY, PATIENCE, Case, Run, copies, until

PORT = 9400
APP = copies(x="shape = [1]") + f'[sensor.s]\nkind = "udp"\nport = {PORT}\n'


class Service(Case):
    def test_an_app_whose_sender_falls_silent_waits_for_it_and_passes_no_trial(self):
        self.enterContext(mock.patch.dict(os.environ, XDG_CONFIG_HOME=str(self.folder)))
        os.environ.pop("RUNTIME_DIRECTORY", None)
        firmware, lines = BINARY.with_name("tickwell-firmware"), []
        sender = self.enterContext(socket.socket(type=socket.SOCK_DGRAM))
        (self.folder / "app.toml").write_text(APP)
        (self.folder / "new.toml").write_text(APP.replace("multiply = 1", "multiply = 2"))
        # The supervisor is started from the build, so the service needs only the start of an executable.
        (self.folder / "stub").write_bytes(b"\x7fELF\x02\x01" + bytes(12) + b"\x3e" + bytes(64))
        for line in (
            "service app.toml --arch x86_64 --firmware stub -o board",
            "sign new.toml --trial 30s --allow-misses 100% -o new.update",
        ):
            self.tickwell("image", *line.split())
        settings = self.folder / "board/tickwell.json"
        settings.write_text(settings.read_text().replace('"hang_seconds": 10', '"hang_seconds": 4'))

        def start(*command):
            process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, text=True)
            self.addCleanup(process.wait, PATIENCE)
            self.addCleanup(process.terminate)
            threading.Thread(target=Run.read, args=(process.stdout, lines), daemon=True).start()

        def says(words, times=1):
            until(lambda: "".join(lines).count(words) >= times, f"`{words}`")

        def ticks_once():
            says("has given no sample yet")
            lines.clear()
            sender.sendto(b"1\n", ("127.0.0.1", PORT))

        start(firmware, self.folder / "board")
        ticks_once()
        says("health: tick 1,")
        # Health lines are further apart than `hang_seconds`.
        says("waiting for a sensor", "".join(lines).count("waiting for a sensor") + 1)
        self.assertNotIn("there was no tick", "".join(lines))
        start(BINARY, "image", "update", "board", "new.update")
        ticks_once()
        says("the update is rolled back: there was no tick for 4 s")
