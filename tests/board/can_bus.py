"""`can` devices on the kernel's virtual bus, with motors.c at its other end."""

import shutil
import subprocess
from pathlib import Path

from guest import Guest, tickwell

HERE = Path(__file__).resolve().parent
APP = """
name = "motors"
[tick]
rate_hz = 2
[clock]
by = "timer"
[input.x]
shape = [3]
[stage.y]
kind = "scale"
from = "x"
multiply = 1
[output.y]
safe = 0
[sensor.joints]
kind = "can"
interface = "vcan0"
dbc = "robot.dbc"
signals = ["HipState.Angle", "KneeState.Angle", "Fine"]
stale_after = "5s"
[actuator.drive]
kind = "can"
interface = "vcan0"
dbc = "robot.dbc"
signals = ["Torque", "Left", "A_very_long_name_of_a_signal_that_is_cut"]
set = { Mode = 1, Always = 3 }
timeout = "5s"
"""
# As cantools encodes the safe values, and the -90, 45 and 7 that the robot reports.
SAFE = ["20 classic 80000105", "98fef100 classic 0100000000000003", "31 fd 0000"]
DRIVEN = ["20 classic 53000105", "98fef100 classic 0100003442000003", "31 fd 0700"]


def build() -> str:
    Path("motors.toml").write_text(APP)
    shutil.copy(HERE.parent / "interop/robot.dbc", ".")
    tickwell("image service motors.toml --arch x86_64 -o service")
    shutil.copy("service/tickwell-firmware", ".")
    subprocess.run(["cc", "-static", "-o", "motors", HERE / "motors.c"], check=True)
    tickwell(
        "image build motors.toml --board qemu-x86_64 --firmware motors --net service/tickwell-net -o disk.img"
    )
    return "disk.img"


def check_can() -> str:
    with Guest(build()) as guest:
        for line in [*SAFE, *DRIVEN, "the knee is silent", *SAFE]:
            guest.says(f"bus: {line}")
        guest.says("was lost")
        for line in ["up again", *SAFE, *DRIVEN]:
            guest.says(f"bus: {line}")
    return "classic, extended and FD frames went both ways; a silent motor was made safe; the bus came back"
