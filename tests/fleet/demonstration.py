"""Two booted images and 200 boards on one router, through a partition, a router's restart and bad updates.

    tests/board/run fleet

Each of the 200 is a service with the real supervisor and agent, which `simulated_board.rs` describes. All of
it runs in a network namespace of its own, which has only loopback. TICKWELL_BOARDS gives another number.
"""

import json
import os
import re
import socket
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from rig import LENIENT, Process, Rig, check, eventually

BOARDS = int(os.environ.get("TICKWELL_BOARDS", "200"))
# Half of the boards reach the router at each. Taking FAR away is the partition.
NEAR, FAR = "192.0.2.1", "192.0.2.2"
SLOW = {"rate_hz = 1000": "rate_hz = 2", 'interval = "1s"': 'interval = "10s"'}
TIGHT = SLOW | {'budget = "500us"': 'budget = "1us"'}
IMAGE = "image build v1.update --board patient.toml"
IDLE_SECONDS = 20
PARTITION_SECONDS = 45
ROLL_CALLS = 10


def say(line: str) -> None:
    print(f"  {time.strftime('%H:%M:%S')} {line}", file=sys.stderr, flush=True)


def ip(line: str) -> None:
    subprocess.run(["ip", *line.split()], check=True)


class Cost:
    """What a process has used so far, and what has gone over loopback with its headers."""

    def __init__(self, process: Process) -> None:
        own = Path(f"/proc/{process.process.pid}")
        self.at = time.monotonic()
        self.cpu_ns = sum(int(task.read_text().split()[0]) for task in own.glob("task/*/schedstat"))
        self.kib = int((own / "status").read_text().split("VmRSS:")[1].split()[0])
        self.bytes = int(Path("/proc/net/dev").read_text().split("lo:")[1].split()[0])


class Demonstration:
    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.router = self.start_router()
        self.empty = Cost(self.router)
        self.v1 = rig.sign("v1", changes=SLOW)
        self.services = [f"unit-{number:03}" for number in range(BOARDS)]
        self.far = set(self.services[::2])
        for name in self.services:
            rig.install(name, "v1.update", f"tcp/{FAR if name in self.far else NEAR}:7447")
        rig.run(f"{IMAGE} --fleet tcp/{FAR}:7447 -o leased.img")
        address = "--network 10.0.2.20/24 --gateway 10.0.2.2"
        rig.run(f"{IMAGE} --fleet tcp/{NEAR}:7447 --name fixed {address} -o fixed.img")
        self.guests = [
            rig.start(
                f"image boot {name}.img --direct --network -- -monitor unix:{name}.monitor,server,nowait"
            )
            for name in ["leased", "fixed"]
        ]
        self.guests[0].says("eth0 has the address 10.0.2.15/24")
        self.guests[1].says("eth0 has the address 10.0.2.20/24")
        leased, fixed = (guest.says(r"joined the fleet as (\S+)\s")[1] for guest in self.guests)
        check(re.fullmatch("board-525400[0-9a-f]{6}", leased), f"the first guest is named {leased}")
        self.guest_names = [leased, fixed]
        self.far.add(leased)
        self.names = {leased, fixed, *self.services}
        self.booted: dict[str, Process] = {}
        for name in self.services:
            self.booted[name] = rig.boot(name, "tickwell-simulated-board")
            eventually(f"{name} started", (rig.folder / name / "run/control.sock").exists, 0.02)
        self.boards = self.gather()
        say(f"{len(self.names)} boards have joined")

    def start_router(self) -> Process:
        router = self.rig.start("fleet router --listen tcp/0.0.0.0:7447")
        router.says("routing on")
        return router

    def gather(self) -> dict[str, Any]:
        return self.rig.gather(self.names, "--timeout 30s")

    def measure(self) -> str:
        start = Cost(self.router)
        time.sleep(IDLE_SECONDS)
        idle = Cost(self.router)
        for _ in range(ROLL_CALLS):
            check(len(self.rig.devices("list --timeout 30s")) == len(self.names), "a board did not answer")
        busy, count = Cost(self.router), len(self.names)
        resting, calling = idle.at - start.at, busy.at - idle.at

        def each(what: str) -> tuple[float, float]:
            """For one board: in an idle second, and beyond that for a roll call."""
            first, second, third = (getattr(cost, what) / count for cost in [start, idle, busy])
            rate = (second - first) / resting
            return rate, (third - second - rate * calling) / ROLL_CALLS

        (idle_ns, call_ns), (idle_bytes, call_bytes) = each("cpu_ns"), each("bytes")
        return (
            f"the router has {self.empty.kib} KiB alone, and {(busy.kib - self.empty.kib) / count:.0f} for "
            f"each board; a board costs {idle_ns / 1e3:.0f} us and {idle_bytes:.0f} bytes a second, and "
            f"{call_ns / 1e3:.0f} us and {call_bytes:.0f} bytes for a roll call; "
            f"`fleet list` takes {calling / ROLL_CALLS:.2f} s"
        )

    def check_ticking(self, names: set[str]) -> None:
        """Sees each of these boards tick, by its own socket or console."""
        before = {name: self.rig.own_status(name)["ticks"] for name in self.services if name in names}
        guests = [guest for name, guest in zip(self.guest_names, self.guests, strict=True) if name in names]
        for guest in guests:
            guest.read = len(guest.text())
        for guest in guests:
            first, second = (int(guest.says(r"health: tick (\d+),")[1]) for _ in range(2))
            check(second > first, "a guest has stopped ticking")
        stuck = [name for name, ticks in before.items() if self.rig.own_status(name)["ticks"] <= ticks]
        check(not stuck, f"these have stopped ticking: {stuck}")

    def check_returned(self, outage: str) -> str:
        """Waits for every board, each of which must still be in the run that it was in."""
        start = time.monotonic()
        before, self.boards = self.boards, self.gather()
        for name, now in self.boards.items():
            is_same = now["status"]["pid"] == before[name]["status"]["pid"]
            check(is_same and now["ticks"] > before[name]["ticks"], f"{name} has started again")
        say(outcome := f"all were back {time.monotonic() - start:.0f} s after {outage}")
        return outcome

    def partition(self) -> str:
        near = {name: len(board.text()) for name, board in self.booted.items() if name not in self.far}
        ip(f"address del {FAR}/32 dev lo")
        self.guests[0].says("router is lost")
        # The router drops its lost connections in this time, which must not hold up the others.
        end = time.monotonic() + PARTITION_SECONDS
        while time.monotonic() < end:
            listed = set(self.rig.devices("list --timeout 30s"))
            check(
                listed == self.names - self.far, f"amiss in the partition: {listed ^ self.names - self.far}"
            )
            time.sleep(1)
        dropped = [name for name, start in near.items() if "is lost" in self.booted[name].text()[start:]]
        check(not dropped, f"these lost the router, and were not cut off: {dropped}")
        # Its cable is pulled too, after which it asks for its address again.
        with socket.socket(socket.AF_UNIX) as monitor:
            monitor.connect(str(self.rig.folder / "leased.monitor"))
            monitor.sendall(b"set_link net off\n")
            self.check_ticking(self.names)
            monitor.sendall(b"set_link net on\n")
            ip(f"address add {FAR}/32 dev lo")
            return self.check_returned("a partition")

    def restart_router(self) -> str:
        self.router.process.kill()
        self.check_ticking(self.names)
        self.router = self.start_router()
        return self.check_returned("the router's restart")

    def start_update(self, name: str, flags: str = "") -> Process:
        return self.rig.start(
            f"fleet --connect {self.rig.router} update {name}.update --json --timeout 30s {flags}"
        )

    def finish(self, rollout: Process, status: int, version: str) -> Counter[str]:
        check(rollout.process.wait() == status, rollout.text())
        report = json.loads(next(line for line in rollout.text().splitlines() if line.startswith("{")))
        self.boards = self.gather()
        others = {name: it["version"] for name, it in self.boards.items() if it["version"] != version}
        check(not others, f"these do not run {version}: {others}\n{rollout.text()}")
        say(f"{(results := Counter(it['result'] for it in report['devices']))}")
        return results

    def bad_updates(self) -> str:
        self.rig.sign("bad", "--trial 2s", TIGHT)
        results = self.finish(self.start_update("bad"), 1, self.v1)
        check(
            0 < results["failed"] <= 3 and results["failed"] + results["waiting"] == len(self.names), results
        )
        # This one passes its trial, and some of its boards are cut off before they can be judged.
        self.rig.sign("late", LENIENT, TIGHT)
        rollout = self.start_update("late", "--allow-misses 1%")
        rollout.says("observing 3")
        ip(f"address del {FAR}/32 dev lo")
        rollout.says("taking 3 back")
        self.check_ticking(self.far)
        ip(f"address add {FAR}/32 dev lo")
        results = self.finish(rollout, 1, self.v1)
        check(results["reverted"] and results["failed"] + results["reverted"] == 3, results)
        return "each of two bad updates reached at most 3 boards, and stayed on none"

    def good_update(self) -> str:
        v2, start = self.rig.sign("v2", changes=SLOW | {'name = "head"': 'name = "second"'}), time.monotonic()
        rollout = self.start_update("v2")
        rollout.says("after 3 that have passed")
        time.sleep(1)
        self.router.process.kill()
        self.router.process.wait()
        self.router = self.start_router()
        check(self.finish(rollout, 0, v2) == {"updated": len(self.names)}, rollout.text())
        self.rig.fleet("pull fixed state --timeout 30s")
        self.rig.run("state show fixed.store")
        for guest in self.guests:
            check(guest.text().count("is isolated") == 1, f"a guest has rebooted:\n{guest.text()}")
            check(not re.search("cannot take its lease|has no network", guest.text()), guest.text())
        return f"a good one reached all in {time.monotonic() - start:.0f} s, with the router restarted"


def main() -> None:
    with Rig("tcp/127.0.0.1:7447") as rig:
        # An emulator among 200 other boards may stand still for longer than the watchdog allows.
        (rig.folder / "patient.toml").write_text(
            rig.run("image boards qemu-x86_64").stdout + "hang_seconds = 300\n"
        )
        if sys.argv[1:] != ["isolated"]:
            # This fills the cache with all that has to be fetched.
            rig.sign("v1", changes=SLOW)
            rig.run(f"{IMAGE} --network dhcp -o first.img")
            alone = ["unshare", "--user", "--map-root-user", "--net", sys.executable, __file__, "isolated"]
            sys.exit(subprocess.run(alone, check=False).returncode)
        routes = subprocess.run(
            ["ip", "route", "show", "table", "all"], capture_output=True, check=True
        ).stdout
        check(not routes, "the namespace is not a new one")
        for line in ["link set lo up", f"address add {NEAR}/32 dev lo", f"address add {FAR}/32 dev lo"]:
            ip(line)
        fleet = Demonstration(rig)
        say(cost := fleet.measure())
        steps = [fleet.partition(), fleet.restart_router(), fleet.bad_updates(), fleet.good_update()]
        print("; ".join([f"{len(fleet.names)} boards", *steps, cost]))


if __name__ == "__main__":
    main()
