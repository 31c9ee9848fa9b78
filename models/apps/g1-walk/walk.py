"""Walks the G1 in MuJoCo. The script only carries readings to the app, and its torques to the motors."""

import argparse
import socket
import struct
import subprocess
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import mujoco
import numpy as np
import tickwell
from numpy.typing import ArrayLike, NDArray

APP = Path(__file__).resolve().parent
PERIOD_NS = 2_000_000
ARMING_TICKS = 1000
INPUTS = ("joint_pos", "joint_vel", "orientation", "gyro", "command")
Readings = dict[str, NDArray[np.float64]]


class Robot:
    """A scene with a torque motor on each of these joints, and Unitree's names for the IMU's sensors."""

    def __init__(self, scene: Path, joints: Sequence[str], speed: float) -> None:
        self.model = mujoco.MjModel.from_xml_path(str(scene))
        self.model.opt.timestep = PERIOD_NS / 1e9
        self.data = mujoco.MjData(self.model)
        found = [self.model.joint(name) for name in joints]
        self.positions = np.concatenate([joint.qposadr for joint in found])
        self.velocities = np.concatenate([joint.dofadr for joint in found])
        self.motors = [list(self.model.actuator_trnid[:, 0]).index(joint.id) for joint in found]
        self.command = np.array([speed, 0, 0])
        mujoco.mj_forward(self.model, self.data)

    def sense(self) -> Readings:
        return {
            "joint_pos": self.data.qpos[self.positions],
            "joint_vel": self.data.qvel[self.velocities],
            "orientation": self.data.sensor("imu_quat").data,
            "gyro": self.data.sensor("imu_gyro").data,
            "command": self.command,
        }

    def drive(self, torque: ArrayLike) -> None:
        """Applies the torques for one period."""
        self.data.ctrl[self.motors] = torque
        mujoco.mj_step(self.model, self.data)


class Link:
    """The robot's end of two UDP ports on this machine. Frames are as in docs/reference/devices.md."""

    def __init__(self) -> None:
        self.socket = socket.socket(type=socket.SOCK_DGRAM)
        self.socket.bind(("127.0.0.1", 0))
        with socket.socket(type=socket.SOCK_DGRAM) as free:
            free.bind(("127.0.0.1", 0))
            self.app = free.getsockname()

    def send(self, readings: Readings, time_ns: int) -> None:
        values = np.concatenate([readings[name] for name in INPUTS])
        body = struct.pack(f"<2sHQ{len(values)}f", b"\xa5\x5a", len(values), time_ns, *values)
        self.socket.sendto(body + struct.pack("<I", zlib.crc32(body)), self.app)

    def receive(self, seconds: float) -> NDArray[np.float32]:
        """The next torques. With no time to wait, it raises BlockingIOError if there are none."""
        self.socket.settimeout(seconds)
        return np.frombuffer(self.socket.recv(4096)[12:-4], "<f4")


@contextmanager
def running(
    link: Link, weights: Path, *flags: str, command: str | Path = "tickwell"
) -> Iterator[subprocess.Popen[bytes]]:
    """The app as a process of its own, at the other end of the link."""
    sensor = f"udp:{link.app[1]},format=frames,feeds={'+'.join(INPUTS)},units=rad+rad/s+-+rad/s+-"
    actuator = f"udp:127.0.0.1:{link.socket.getsockname()[1]},format=frames"
    devices = ["--sensor", sensor, "--actuator", actuator]
    with subprocess.Popen([command, "run", str(APP), "--weights", str(weights), *devices, *flags]) as process:
        try:
            yield process
        finally:
            process.terminate()


def walk(app: tickwell.App, robot: Robot, ticks: int) -> None:
    app.arm()
    for _ in range(ticks):
        robot.drive(app.step(robot.sense())["torque"])


def walk_live(weights: Path, robot: Robot, ticks: int) -> None:
    """The simulation keeps to the wall clock, and never waits for a torque."""
    link = Link()
    with link.socket, running(link, weights, "--arm"):
        # The robot is held still until the app drives it.
        for _ in range(ARMING_TICKS):
            if (torque := link.receive(10)).any():
                break
            link.send(robot.sense(), time.monotonic_ns())
            time.sleep(PERIOD_NS / 1e9)
        else:
            raise SystemExit("the app gave no torque; its messages above say why")
        start_ns = time.monotonic_ns()
        for due_ns in range(start_ns, start_ns + ticks * PERIOD_NS, PERIOD_NS):
            time.sleep(max(0, due_ns - time.monotonic_ns()) / 1e9)
            with suppress(BlockingIOError):
                while True:
                    torque = link.receive(0)
            robot.drive(torque)
            link.send(robot.sense(), due_ns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path, help="scene_29dof.xml of unitree_mujoco")
    parser.add_argument("weights", type=Path, help="the folder that holds policy.onnx")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--speed", type=float, default=0.5, help="forward, in m/s")
    parser.add_argument("--live", action="store_true", help="go through `tickwell run` and UDP, in real time")
    args = parser.parse_args()
    ticks = round(args.seconds * 1e9 / PERIOD_NS)
    with tickwell.load(APP, weights=args.weights) as app:
        robot = Robot(args.scene, app.outputs["torque"].columns, args.speed)
        if args.live:
            walk_live(args.weights, robot, ticks)
        else:
            walk(app, robot, ticks)
    x, y, z = robot.data.qpos[:3]
    print(f"after {robot.data.time:.0f} s its pelvis is {x:.1f} m ahead, {y:.1f} m left and {z:.2f} m high")


if __name__ == "__main__":
    main()
