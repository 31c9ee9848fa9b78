"""Times a message's way through an app and back, beside a bare echo on the same middleware.

    cargo build --release --bins --example echo
    python tests/interop/round_trip.py [ROUNDS]    # as root, or under `unshare -r`

One client sends to both in turn, a millisecond apart, so both meet the same load. The echo is board/net's
example, which has a bridge's libraries and priority. The app copies one number, so its step takes no time.
"""

import itertools
import json
import queue
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import ros
import zenoh
from cyclonedds.core import InstanceState, ReadCondition, SampleState, ViewState, WaitSet
from support import BINARY, copies, free_address, isolate

# Sends a number, and says whether it came back within 20 ms.
Ping = Callable[[float], bool]
APP = copies(x="shape = [1]") + "safe = 0\n"


@contextmanager
def running(*command: str | Path) -> Iterator[None]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


def compare(name: str, app: Ping, echo: Ping, rounds: int) -> None:
    times: dict[Ping, list[float]] = {app: [], echo: []}
    for number in itertools.count(1):
        if number > 500 + 2 * min(map(len, times.values())):
            sys.exit(
                f"{name}: of {number}, the app gave {len(times[app])} back and the echo {len(times[echo])}"
            )
        for ping, own in times.items():
            time.sleep(0.001)
            start = time.perf_counter()
            if ping(float(number)):
                own.append(1e6 * (time.perf_counter() - start))
        if min(map(len, times.values())) >= rounds:
            break
    ours, bare = (statistics.quantiles(own[-rounds:], n=100) for own in times.values())
    print(
        f"{name}: app p50 {ours[49]:.0f} µs, p99 {ours[98]:.0f} µs; "
        f"echo p50 {bare[49]:.0f} µs, p99 {bare[98]:.0f} µs; {ours[49] - bare[49]:.0f} µs more at the median"
    )


def on_dds(app: Path, rounds: int) -> None:
    node = ros.Node()

    def pinger(name: str) -> Ping:
        writer, reader = (
            node.writer(f"/{name}_in", ros.Float64),
            node.reader(f"/{name}_out", ros.Float64, ros.RELIABLE),
        )
        waiting = WaitSet(node.participant)
        waiting.attach(ReadCondition(reader, SampleState.Any | ViewState.Any | InstanceState.Any))

        def ping(number: float) -> bool:
            writer.write(ros.Float64(number))
            while waiting.wait(20_000_000):
                if any(getattr(it, "data", None) == number for it in reader.take(8)):
                    return True
            return False

        return ping

    devices = [f"ros2:/app_{end},type=std_msgs/msg/Float64" for end in ("in", "out")]
    with (
        running(BINARY, "run", app, "--sensor", devices[0], "--actuator", devices[1]),
        running(BINARY.parent / "examples/echo", "ros2"),
    ):
        compare("ros2", pinger("app"), pinger("echo"), rounds)


def on_zenoh(app: Path, rounds: int) -> None:
    address = free_address()
    settings = {"listen": {"endpoints": [address]}, "scouting": {"multicast": {"enabled": False}}}

    def pinger(name: str) -> Ping:
        publisher = session.declare_publisher(f"{name}/in", express=True)
        answers: queue.SimpleQueue[float] = queue.SimpleQueue()
        take: Any = zenoh.handlers.Callback(
            lambda sample: answers.put(float(sample.payload.to_string())), indirect=False
        )
        session.declare_subscriber(f"{name}/out", take)

        def ping(number: float) -> bool:
            publisher.put(f"{number}\n")
            try:
                while answers.get(timeout=0.02) != number:
                    pass
            except queue.Empty:
                return False
            return True

        return ping

    devices = [f"zenoh:app/{end},connect={address}" for end in ("in", "out")]
    with (
        zenoh.open(zenoh.Config.from_json5(json.dumps(settings))) as session,
        running(BINARY, "run", app, "--sensor", devices[0], "--actuator", devices[1]),
        running(BINARY.parent / "examples/echo", "zenoh", address),
    ):
        compare("zenoh", pinger("app"), pinger("echo"), rounds)


def on_can(app: Path, rounds: int) -> None:
    """On the sockets of a simulated bus, since the kernel's virtual one needs a module loaded."""
    buses = [f"{name}_{end}" for name in ("app", "echo") for end in ("in", "out")]

    def pinger(name: str) -> Ping:
        into, back = (stack.enter_context(servers[f"{name}_{end}"].accept()[0]) for end in ("in", "out"))
        back.settimeout(0.02)

        def ping(number: float) -> bool:
            into.send(frame := struct.pack("IB3x8s", 17, 4, struct.pack(">h", int(number) % 30_000)))
            try:
                while back.recv(len(frame)) != frame:
                    pass
            except TimeoutError:
                return False
            return True

        return ping

    keys = f"dbc={Path(__file__).with_name('robot.dbc')},signals=HipState.Angle"
    devices = [f"can:{app.parent / bus},{keys}" for bus in buses[:2]]
    with ExitStack() as stack:
        servers = {
            bus: stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)) for bus in buses
        }
        for bus, server in servers.items():
            server.bind(str(app.parent / bus))
            server.listen()
        stack.enter_context(running(BINARY, "run", app, "--sensor", devices[0], "--actuator", devices[1]))
        stack.enter_context(running(BINARY.parent / "examples/echo", "can", app.parent))
        compare("can", pinger("app"), pinger("echo"), rounds)


def main(rounds: int) -> None:
    isolate()
    with tempfile.TemporaryDirectory() as folder:
        app = Path(folder, "copy.toml")
        app.write_text(APP)
        on_dds(app, rounds)
        on_zenoh(app, rounds)
        on_can(app, rounds)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3000)
