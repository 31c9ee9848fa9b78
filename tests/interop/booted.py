"""`ros2` and `zenoh` devices in a booted image, against Cyclone DDS and eclipse-zenoh.

    tests/board/run middleware    # as root, or under `unshare -r`

Its cable is a tap, in a network namespace with no way out. The app passes each one's numbers to the other.
"""

import json
import queue
import subprocess
from pathlib import Path

import ros
import zenoh
from support import BINARY, copies, isolate, take, until

HOST = "192.0.2.1"
ROUTER = f"tcp/{HOST}:7447"
ROS = 'kind = "ros2"\ntype = "std_msgs/msg/Float64"\ntopic'
ZENOH = f'kind = "zenoh"\nconnect = "{ROUTER}"\nkey'
APP = f"""
[tick]
rate_hz = 5
[clock]
by = "timer"
{copies(x="shape = [1]")}safe = -1
{copies(y="shape = [1]")}safe = -2
[sensor.from_ros]
{ROS} = "/in"
feeds = ["x"]
stale_after = "5s"
[sensor.from_zenoh]
{ZENOH} = "in"
feeds = ["y"]
stale_after = "5s"
[actuator.to_zenoh]
{ZENOH} = "out"
from = ["x_out"]
timeout = "5s"
[actuator.to_ros]
{ROS} = "/out"
from = ["y_out"]
timeout = "5s"
"""
BUILD = "image build app.toml --board qemu-x86_64 --network 192.0.2.2/24 -o disk.img"
BOOT = "image boot disk.img --direct --seconds 600 -- -netdev tap,id=net,ifname=tap0,script=no,downscript=no"


def check() -> None:
    node, payloads = ros.Node(), queue.Queue[bytes]()
    writer, reader = node.writer("/in", ros.Float64), node.reader("/out", ros.Float64, ros.RELIABLE)
    settings = {"listen": {"endpoints": [ROUTER]}, "scouting": {"multicast": {"enabled": False}}}
    with zenoh.open(zenoh.Config.from_json5(json.dumps(settings | {"mode": "router"}))) as session:
        session.declare_subscriber("out", lambda sample: payloads.put(sample.payload.to_bytes()))
        latest = [0.0, 0.0]

        def gives(x: float | None, y: float, wanted: list[float]) -> bool:
            if x is not None:
                writer.write(ros.Float64(x))
            session.put("in", f"{y}\n")
            latest[0] = [latest[0], *map(float, take(payloads))][-1]
            latest[1] = [latest[1], *(it.data for it in ros.messages(reader))][-1]
            return latest == wanted

        until(lambda: gives(1.5, 2.5, [1.5, 2.5]), "both numbers")
        until(lambda: gives(None, 2.5, [-1, -2]), "the safe values, with a publisher silent")
        until(lambda: gives(3, 4, [3, 4]), "both numbers again")


def main() -> None:
    Path("app.toml").write_text(APP)
    subprocess.run([BINARY, *BUILD.split()], check=True, stdout=subprocess.DEVNULL)
    isolate()
    for line in ["tuntap add tap0 mode tap", f"address add {HOST}/24 dev tap0", "link set tap0 up"]:
        subprocess.run(["ip", *line.split()], check=True)
    boot = [str(BINARY), *BOOT.split(), "-device", "virtio-net-pci,netdev=net,romfile="]
    with open("console", "w") as console, subprocess.Popen(boot, stdout=console) as guest:
        try:
            until(lambda: "eth0 has the address" in Path("console").read_text(), "the guest's address")
            check()
        except AssertionError as failure:
            raise AssertionError(f"{failure}\n{Path('console').read_text()}") from None
        finally:
            guest.terminate()
    print("numbers went both ways over DDS and Zenoh, went safe while a publisher was silent, and came back")


if __name__ == "__main__":
    main()
