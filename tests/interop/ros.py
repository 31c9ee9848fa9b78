"""ROS 2's types and topics for Cyclone DDS, spelled out apart from tickwell's own definitions."""

import os
from typing import Any

from cyclonedds.core import Policy, Qos
from cyclonedds.domain import DomainParticipant
from cyclonedds.idl import make_idl_struct, types
from cyclonedds.idl.types import float32, float64, int16, int32, uint8, uint32
from cyclonedds.pub import DataWriter
from cyclonedds.sub import DataReader
from cyclonedds.topic import Topic
from support import isolate

array: Any = types.array
sequence: Any = types.sequence
RELIABLE = Policy.Reliability.Reliable(10**9)
BEST_EFFORT = Policy.Reliability.BestEffort


def message(kind: str, /, **fields: Any) -> Any:
    package, name = kind.split("/")
    return make_idl_struct(name, f"{package}::msg::dds_::{name}_", fields)


Time = message("builtin_interfaces/Time", sec=int32, nanosec=uint32)
Header = message("std_msgs/Header", stamp=Time, frame_id=str)
Vector3 = message("geometry_msgs/Vector3", x=float64, y=float64, z=float64)
Quaternion = message("geometry_msgs/Quaternion", x=float64, y=float64, z=float64, w=float64)
QuaternionStamped = message("geometry_msgs/QuaternionStamped", header=Header, quaternion=Quaternion)
Twist = message("geometry_msgs/Twist", linear=Vector3, angular=Vector3)
Wrench = message("geometry_msgs/Wrench", force=Vector3, torque=Vector3)
Pose = message("geometry_msgs/Pose", position=Vector3, orientation=Quaternion)
PoseWithCovariance = message("geometry_msgs/PoseWithCovariance", pose=Pose, covariance=array[float64, 36])
TwistWithCovariance = message("geometry_msgs/TwistWithCovariance", twist=Twist, covariance=array[float64, 36])
Odometry = message(
    "nav_msgs/Odometry", header=Header, child_frame_id=str, pose=PoseWithCovariance, twist=TwistWithCovariance
)
Imu = message(
    "sensor_msgs/Imu",
    header=Header,
    orientation=Quaternion,
    orientation_covariance=array[float64, 9],
    angular_velocity=Vector3,
    angular_velocity_covariance=array[float64, 9],
    linear_acceleration=Vector3,
    linear_acceleration_covariance=array[float64, 9],
)
JointState = message(
    "sensor_msgs/JointState",
    header=Header,
    name=sequence[str],
    position=sequence[float64],
    velocity=sequence[float64],
    effort=sequence[float64],
)
Joy = message("sensor_msgs/Joy", header=Header, axes=sequence[float32], buttons=sequence[int32])
Image = message(
    "sensor_msgs/Image",
    header=Header,
    height=uint32,
    width=uint32,
    encoding=str,
    is_bigendian=uint8,
    step=uint32,
    data=sequence[uint8],
)
Float64 = message("std_msgs/Float64", data=float64)
Dimension = message("std_msgs/MultiArrayDimension", label=str, size=uint32, stride=uint32)
Layout = message("std_msgs/MultiArrayLayout", dim=sequence[Dimension], data_offset=uint32)
Float32MultiArray = message("std_msgs/Float32MultiArray", layout=Layout, data=sequence[float32])
UInt8MultiArray = message("std_msgs/UInt8MultiArray", layout=Layout, data=sequence[uint8])
Point = message(
    "trajectory_msgs/JointTrajectoryPoint",
    **dict.fromkeys(["positions", "velocities", "accelerations", "effort"], sequence[float64]),
    time_from_start=Time,
)
JointTrajectory = message(
    "trajectory_msgs/JointTrajectory", header=Header, joint_names=sequence[str], points=sequence[Point]
)
Motor = message("acme/Motor", mode=uint8, q=float32, current=int16, kp=float64)
Drive = message("acme/Drive", header=Header, on=bool, motors=array[Motor, 2], label=str, push=Vector3)


def header(ns: int = 0) -> Any:
    return Header(Time(*divmod(ns, 10**9)), "base")


class Node:
    def __init__(self, domain: int = 0) -> None:
        isolate()
        os.environ.pop("CYCLONEDDS_URI", None)
        self.participant = DomainParticipant(domain)

    def writer(self, topic: str, kind: Any, *policies: Any) -> Any:
        return DataWriter(self.participant, Topic(self.participant, "rt" + topic, kind), Qos(*policies))

    def reader(self, topic: str, kind: Any, *policies: Any) -> Any:
        qos = Qos(Policy.History.KeepLast(1000), *policies)
        return DataReader(self.participant, Topic(self.participant, "rt" + topic, kind), qos)


def messages(reader: Any) -> list[Any]:
    """Those that wait."""
    return [it for it in reader.take(1000) if it.sample_info.valid_data]
