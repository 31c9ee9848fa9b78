"""MCAP files from the `rosbags` and `mcap` packages run, and both packages read ours.

python -m unittest discover -s tests/recordings    # TICKWELL_BIN names the command
"""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np
from mcap.reader import NonSeekingReader, SeekingReader
from mcap.writer import CompressionType, Writer
from mcap_ros2.decoder import DecoderFactory
from mcap_ros2.writer import Writer as Ros2Writer
from rosbags import rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("TICKWELL_BIN", ROOT / "target/release/tickwell")).resolve()
CLEAN = ROOT / "tests/tests/recordings/files/imu-clean.csv"
ROWS = np.loadtxt(CLEAN, delimiter=",", skiprows=1)[:, 1:]
TIMES = [1_700_000_000_123_456_789 + 5_000_000 * row for row in range(len(ROWS))]
# When a recorder saw each message: late, and unevenly so.
SEEN = [time + 1_000_000 * (row % 3) for row, time in enumerate(TIMES)]
STORE = get_typestore(Stores.ROS2_HUMBLE)
IMU, TEXT = "sensor_msgs/msg/Imu", "std_msgs/msg/String"


def make(kind, *fields):
    return STORE.types[kind](*fields)


def imu(row, time, accel_variance=0.0):
    stamp = make("builtin_interfaces/msg/Time", *divmod(time, 10**9))
    accel, gyro = (make("geometry_msgs/msg/Vector3", *part) for part in (row[:3], row[3:]))
    level = make("geometry_msgs/msg/Quaternion", 0.0, 0.0, 0.0, 1.0)
    header = make("std_msgs/msg/Header", stamp, "imu_link")
    return make(IMU, header, level, np.full(9, -1.0), gyro, np.zeros(9), accel, np.full(9, accel_variance))


def array(row, bits):
    dimension = make("std_msgs/msg/MultiArrayDimension", "axes", len(row), len(row))
    layout = make("std_msgs/msg/MultiArrayLayout", [dimension], 0)
    return make(f"std_msgs/msg/Float{bits}MultiArray", layout, row.astype(f"f{bits // 8}"))


def messages(times=TIMES, **options):
    return [imu(row, time, **options) for row, time in zip(ROWS, times, strict=True)]


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.path = self.folder / "x.mcap"
        self.wanted = self.orientations(CLEAN)

    def tickwell(self, source, *flags, output="y.npz", status=0):
        command = [BINARY, "demo", "--input", source, "--output", self.folder / output, *flags]
        done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=60)
        self.assertEqual(done.returncode, status, done.stderr)
        return done.stderr

    def orientations(self, source, *flags):
        self.tickwell(source, *flags)
        return np.load(self.folder / "y.npz")["orientation"]

    def assert_as_clean(self, *flags):
        np.testing.assert_array_equal(self.orientations(self.path, *flags), self.wanted)

    def write(self, topics, times=SEEN, schema="ros2msg", encoding="cdr", little_endian=True, **options):
        with self.path.open("wb") as file:
            writer, channels = Writer(file, **options), {}
            writer.start("ros2")
            for topic, (first, *_) in topics.items():
                text = (
                    STORE.generate_msgdef(first.__msgtype__, ros_version=2)[0] if schema == "ros2msg" else ""
                )
                kind = writer.register_schema(first.__msgtype__, schema, text.encode())
                channels[topic] = writer.register_channel(topic, encoding, kind)
            for row, time in enumerate(times):
                for topic, sent in topics.items():
                    data = STORE.serialize_cdr(sent[row], sent[row].__msgtype__, little_endian=little_endian)
                    writer.add_message(channels[topic], time, bytes(data), time)
            writer.add_attachment(0, 0, "notes", "text/plain", b"left unit")
            writer.finish()


class Reading(Case):
    def test_every_compression(self):
        topics = {"/chatter": [make(TEXT, "hello")] * len(ROWS), "/imu/data": messages()}
        for compression in CompressionType:
            with self.subTest(compression):
                self.write(topics, compression=compression, chunk_size=4000)
                self.assert_as_clean()
        self.write(topics, use_chunking=False, use_statistics=False)
        self.assert_as_clean()

    def test_big_endian_and_no_definition(self):
        self.write({"/imu": messages()}, little_endian=False)
        self.assert_as_clean()
        self.write({"/imu": messages()}, schema="ros2idl")
        self.assert_as_clean()

    def test_rosbags(self):
        for mode in ("NONE", "STORAGE", "MESSAGE", "FILE"):
            with self.subTest(mode):
                self.path = self.folder / mode
                writer = rosbag2.Writer(self.path, version=9, storage_plugin=rosbag2.StoragePlugin.MCAP)
                if mode != "NONE":
                    writer.set_compression(rosbag2.CompressionMode[mode], rosbag2.CompressionFormat.ZSTD)
                self.write_bag(writer)
                self.assert_as_clean()

    def write_bag(self, writer):
        with writer:
            connection = writer.add_connection("/imu", IMU, typestore=STORE)
            for message, time in zip(messages(), SEEN, strict=True):
                writer.write(connection, time, STORE.serialize_cdr(message, IMU))

    def test_mcap_ros2(self):
        with self.path.open("wb") as file:
            writer = Ros2Writer(file)
            schema = writer.register_msgdef(IMU, STORE.generate_msgdef(IMU, ros_version=2)[0])
            for row, time in zip(ROWS.tolist(), TIMES, strict=True):
                accel, gyro = (dict(zip("xyz", part, strict=True)) for part in (row[:3], row[3:]))
                writer.write_message(
                    "/imu", schema, {"linear_acceleration": accel, "angular_velocity": gyro}, time
                )
            writer.finish()
        self.assertIn("time from `log_time`", self.tickwell(self.path))
        self.assert_as_clean()

    def test_json_and_ros1(self):
        store = get_typestore(Stores.ROS1_NOETIC)

        def as_ros1(row, time):
            message = imu(row, time)
            message.header = store.types["std_msgs/msg/Header"](7, message.header.stamp, "imu")
            return bytes(store.serialize_ros1(message, IMU))

        def as_json(row, _):
            return json.dumps(
                {"accel": list(row[:3]), "gyro": dict(zip("xyz", row[3:], strict=True))}
            ).encode()

        for encoding, schema, text, encode in [
            ("ros1", "ros1msg", store.generate_msgdef(IMU)[0], as_ros1),
            ("json", "jsonschema", "{}", as_json),
        ]:
            with self.subTest(encoding), self.path.open("wb") as file:
                writer = Writer(file)
                writer.start()
                kind = writer.register_schema("sensor_msgs/Imu", schema, text.encode())
                channel = writer.register_channel("/imu", encoding, kind)
                for row, time in zip(ROWS, TIMES, strict=True):
                    writer.add_message(channel, time, encode(row, time), time)
                writer.finish()
                file.flush()
                self.assert_as_clean()

    def test_float_arrays(self):
        for bits in (32, 64):
            topics = {
                "/imu": [array(row, bits) for row in ROWS],
                "/other": [array(row[:4], bits) for row in ROWS],
            }
            self.write(topics, times=TIMES)
            self.assert_as_clean()
        self.write({"/imu": [array(row[: 6 - at // 79], 32) for at, row in enumerate(ROWS)]})
        self.assertIn("message 80 has 5 numbers", self.tickwell(self.path, status=1))

    def test_simulated_time_starts_at_zero(self):
        self.write({"/imu": messages([time - TIMES[0] for time in TIMES])})
        self.assert_as_clean()

    def test_two_topics_need_a_choice(self):
        self.write({"/left": messages()[::-1], "/right": messages()})
        self.assertIn("--topic /right", self.tickwell(self.path, status=1))
        self.assert_as_clean("--topic", "right")

    def test_sqlite_in_any_order_and_compression(self):
        for mode in ("NONE", "MESSAGE", "FILE"):
            with self.subTest(mode):
                self.path = self.folder / mode
                writer = rosbag2.Writer(self.path, version=9, storage_plugin=rosbag2.StoragePlugin.SQLITE3)
                if mode != "NONE":
                    writer.set_compression(rosbag2.CompressionMode[mode], rosbag2.CompressionFormat.ZSTD)
                with writer:
                    connection = writer.add_connection("/imu", IMU, typestore=STORE)
                    for row in np.random.default_rng(0).permutation(len(ROWS)):
                        writer.write(
                            connection, SEEN[row], STORE.serialize_cdr(imu(ROWS[row], TIMES[row]), IMU)
                        )
                self.assert_as_clean()

    def test_some_stamps_are_zero(self):
        self.write({"/imu": messages([0] * 5 + TIMES[5:])}, times=TIMES)
        self.assert_as_clean()

    def test_messages_fill_one_half_each(self):
        halves = ([1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1])
        sent = [imu(row * half, time) for row, time in zip(ROWS, TIMES, strict=True) for half in halves]
        self.write({"/imu": sent}, times=np.repeat(SEEN, 2).tolist())
        self.assert_as_clean()
        for message, frame in zip(sent, ["accel", "gyro"] * len(ROWS), strict=True):
            message.header.frame_id = frame
        self.write({"/imu": sent}, times=np.repeat(SEEN, 2).tolist())
        self.assert_as_clean()

    def test_neither_zeros_nor_commands_stand_in_for_a_gyroscope(self):
        self.write({"/accel": [imu(row * [1, 1, 1, 0, 0, 0], t) for row, t in zip(ROWS, TIMES, strict=True)]})
        self.assertIn("zero in every message", self.tickwell(self.path, status=1))
        accel, gyro = (
            [make("geometry_msgs/msg/Vector3", *row[at : at + 3]) for row in ROWS] for at in (0, 3)
        )
        commands = [make("geometry_msgs/msg/Twist", part, part) for part in accel]
        self.write({"/accel": accel, "/cmd_vel": commands}, times=TIMES)
        self.assertIn("no columns feed `gyro`", self.tickwell(self.path, status=1))
        self.write({"/accel": accel, "/gyro": gyro, "/cmd_vel": commands}, times=TIMES)
        self.assert_as_clean()

    def test_joints_go_by_name(self):
        def state(row, time, order):
            names = [f"j{index}" for index in order]
            return make(
                "sensor_msgs/msg/JointState", imu(row, time).header, names, row[order], *[np.zeros(0)] * 2
            )

        orders = ([0, 1, 2, 3, 4, 5], [5, 3, 1, 0, 2, 4])
        states = [state(row, TIMES[at], orders[at % 2]) for at, row in enumerate(ROWS)]
        self.write(
            {
                "/joints": states,
                "/other": [imu(row * [1, 1, 1, 0, 0, 0], TIMES[at]) for at, row in enumerate(ROWS)],
            }
        )
        self.assert_as_clean(
            "--topic", "gyro=/joints:position[3:6]", "--topic", "accel=/other:linear_acceleration"
        )

    def test_what_does_not_fit_is_named(self):
        self.write({"/imu": messages(accel_variance=-1.0)})
        self.assertIn("marks it as not given", self.tickwell(self.path, status=1))
        self.write({"/a": [make(TEXT, "a")] * len(ROWS), "/b": [make(TEXT, "b")] * len(ROWS)})
        self.assertIn("`/b` (std_msgs/msg/String)", self.tickwell(self.path, status=1))
        self.write({"/imu": messages()}, encoding="protobuf")
        self.assertIn("protobuf", self.tickwell(self.path, status=1))


class Writing(Case):
    def setUp(self):
        super().setUp()
        # Long enough for several chunks.
        self.times = [TIMES[0] + 5_000_000 * row for row in range(200 * len(ROWS))]
        lines = (",".join(map(str, [time, *ROWS[row % len(ROWS)]])) for row, time in enumerate(self.times))
        source = self.folder / "long.csv"
        source.write_text("t_ns,ax,ay,az,gx,gy,gz\n" + "\n".join(lines) + "\n")
        self.wanted = self.orientations(source)
        self.tickwell(source, output="x.mcap")

    def test_mcap_reads_it_in_order_and_by_its_index(self):
        for kind in (NonSeekingReader, SeekingReader):
            with self.subTest(kind), self.path.open("rb") as file:
                reader = kind(file, validate_crcs=True, decoder_factories=[DecoderFactory()])
                read = list(reader.iter_decoded_messages(topics=["/orientation"]))
                self.assertEqual([entry.message.log_time for entry in read], self.times)
                np.testing.assert_array_equal([entry.decoded_message.data for entry in read], self.wanted)
                self.assertEqual(read[0].decoded_message.layout.dim[0].label, "qw,qx,qy,qz")
        with self.path.open("rb") as file:
            reader = SeekingReader(file)
            counts = reader.get_summary().statistics
            self.assertEqual(
                (counts.message_count, counts.message_end_time), (len(self.times), self.times[-1])
            )
            self.assertGreater(counts.chunk_count, 1)
            self.assertEqual(len(list(reader.iter_messages(starting_at=self.times[-10]))), 10)

    def test_rosbags_reads_it(self):
        with AnyReader([self.path]) as reader:
            read = [(time, reader.deserialize(data, link.msgtype)) for link, time, data in reader.messages()]
        self.assertEqual([time for time, _ in read], self.times)
        np.testing.assert_array_equal([message.data for _, message in read], self.wanted)
