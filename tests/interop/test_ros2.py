"""`ros2` devices against Cyclone DDS, in a network namespace of their own."""

import math
import time

import numpy as np
import ros
from cyclonedds.core import Policy
from ros import BEST_EFFORT, RELIABLE, Node, Quaternion, Vector3, header, messages
from rosbags import rosbag2
from rosbags.typesys import Stores, get_typestore
from support import RAMP, Case, commands, copies

START_NS = 1_700_000_000_000_000_000
SENSOR = '[sensor.{0}]\nkind = "ros2"\ntopic = "/{0}"\ntype = "{1}"\nstale_after = "100s"\n{2}\n'.format
ACTUATOR = '[actuator.{0}]\nkind = "ros2"\ntopic = "/{0}"\ntype = "{1}"\ntimeout = "100s"\n{2}\n'.format
JOINTS = 'columns = ["hip", "knee", "ankle"]'
MOTOR_MSG = "uint8 IDLE=0 # é\r\nuint8 mode\r\nfloat32 q\r\nint16 current\r\nfloat64 kp 2.5\r\n"
DRIVE_MSG = (
    "std_msgs/Header header\nbool on\nacme/Motor[2] motors\nstring<=8 label 'arm'\ngeometry_msgs/Vector3 push"
)


def imu(ns, gyro=(0.1, 0.2, 0.3), accel=(0.0, 0.0, 9.75), orientation_variance=0.0):
    zeros = [0.0] * 9
    orientation = Quaternion(0.0, 0.6, 0.0, 0.8), [orientation_variance] + zeros[1:]
    return ros.Imu(header(ns), *orientation, Vector3(*gyro), zeros, Vector3(*accel), zeros)


def joints(ns=0, **positions):
    values = list(positions.values())
    return ros.JointState(header(ns), list(positions), values, [10 * it for it in values], [])


class Ros(Case):
    @classmethod
    def setUpClass(cls):
        cls.node = Node()

    def write_definitions(self):
        (self.folder / "Motor.msg").write_bytes(MOTOR_MSG.encode("cp1252"))
        (self.folder / "Drive.msg").write_text("\ufeff" + DRIVE_MSG)


class Sensors(Ros):
    def first(self, manifest, sent, *policies):
        writer = self.node.writer("/s", type(sent), *policies)
        run = self.start(manifest)
        row = run.gives(lambda: writer.write(sent))
        self.assertEqual(run.stop(), 0)
        return row

    def test_the_demo_turns_an_imu_into_an_attitude(self):
        writer, reader = (
            self.node.writer("/imu", ros.Imu),
            self.node.reader("/attitude", ros.QuaternionStamped),
        )
        sensor, actuator = (
            "ros2:/imu,type=sensor_msgs/msg/Imu",
            "ros2:/attitude,type=geometry_msgs/msg/QuaternionStamped",
        )
        run = self.start("", "--sensor", sensor, "--actuator", actuator + ",frame_id=head", target="demo")

        def tilted():
            writer.write(imu(time.time_ns(), (0.0, 0.0, 0.0), (0.0, 9.8 * math.sin(1), 9.8 * math.cos(1))))
            return next((it for it in messages(reader) if it.quaternion.w < 0.99), None)

        heard = run.until(tilted, "an attitude")
        self.assertEqual(heard.header.frame_id, "head")
        self.assertLess(abs(heard.header.stamp.sec - time.time()), 600)
        wanted = np.float32([getattr(heard.quaternion, part) for part in "wxyz"]).tolist()
        run.until(lambda: wanted in [np.float32(row[1:5]).tolist() for row in run.rows()], "the same row")
        self.assertGreater(heard.quaternion.x, 10 * abs(heard.quaternion.y))

    def test_an_imu_from_any_publisher_in_the_apps_units_and_order(self):
        inputs = {"gyro": 'quantity = "angular_rate"\nunit = "deg/s"', "turn": 'quantity = "orientation"'}
        for policy in (RELIABLE, BEST_EFFORT, Policy.DataRepresentation(use_xcdrv2_representation=True)):
            row = self.first(copies(**inputs) + SENSOR("s", "sensor_msgs/msg/Imu", ""), imu(0), policy)
            self.assert_near(row, [*map(math.degrees, (0.1, 0.2, 0.3)), 0.8, 0, 0.6, 0])

    def test_the_usual_messages(self):
        twist, pose = (
            ros.Twist(Vector3(1, 2, 3), Vector3(4, 5, 6)),
            ros.Pose(Vector3(7, 8, 9), Quaternion(0, 0.6, 0, 0.8)),
        )
        odometry = ros.Odometry(
            header(), "base", ros.PoseWithCovariance(pose, [0] * 36), ros.TwistWithCovariance(twist, [0] * 36)
        )
        layout, turn = ros.Layout([ros.Dimension("a", 3, 3)], 0), 'quantity = "orientation"'
        three = {"x": "shape = [3]"}
        for kind, sent, inputs, keys, wanted in [
            (
                "geometry_msgs/Twist",
                twist,
                three,
                'fields = ["linear.x", "linear.y", "angular.z"]',
                [1, 2, 6],
            ),
            ("geometry_msgs/msg/Quaternion", pose.orientation, {"x": turn}, "", [0.8, 0, 0.6, 0]),
            (
                "nav_msgs/msg/Odometry",
                odometry,
                {"x": turn, "v": "shape = [2]"},
                'fields = ["-", "twist.twist.linear.x, twist.twist.angular.z"]',
                [0.8, 0, 0.6, 0, 1, 6],
            ),
            (
                "sensor_msgs/msg/Joy",
                ros.Joy(header(), [1, 2, 3], [0, 1]),
                three,
                'fields = "axes[1:3]+buttons[1]"',
                [2, 3, 1],
            ),
            (
                "std_msgs/msg/Float32MultiArray",
                ros.Float32MultiArray(layout, [1, 2, 3]),
                three,
                "",
                [1, 2, 3],
            ),
            (
                "std_msgs/msg/UInt8MultiArray",
                ros.UInt8MultiArray(layout, [1, 2, 255]),
                three,
                "",
                [1, 2, 255],
            ),
        ]:
            with self.subTest(kind):
                name = kind.rsplit("/")[-1]
                writer, run = (
                    self.node.writer(f"/{name}", type(sent)),
                    self.start(copies(**inputs) + SENSOR(name, kind, keys)),
                )
                self.assert_near(run.gives(lambda: writer.write(sent)), wanted)  # noqa: B023
                run.stop()

    def test_one_manifest_serves_the_robot_and_its_bag(self):
        inputs = copies(joint_pos=JOINTS + '\nunit = "deg"', rates=JOINTS)
        manifest = inputs + SENSOR("joints", "sensor_msgs/msg/JointState", 'fields = ["-", "velocity"]')
        writers = [self.node.writer("/joints", ros.JointState) for _ in range(2)]
        run = self.start(manifest)
        parts = joints(gripper=9, ankle=3), joints(knee=2, hip=1)
        live = run.gives(lambda: [writer.write(part) for writer, part in zip(writers, parts, strict=True)])
        self.assert_near(live, [*map(math.degrees, (1, 2, 3)), 10, 20, 30])
        self.assertNotIn("skipped", "".join(run.remarks))

        with rosbag2.Writer(self.folder / "bag", version=8) as bag:
            store, kind = get_typestore(Stores.ROS2_HUMBLE), "sensor_msgs/msg/JointState"
            for topic, hip in (("/goals", 5), ("/joints", 1)):
                connection = bag.add_connection(topic, kind, typestore=store)
                for ns in range(START_NS, START_NS + 10**8, 10**7):
                    bag.write(connection, ns, joints(ns, ankle=3, gripper=9, hip=hip, knee=2).serialize())
        self.tickwell("run", "app.toml", "--input", "bag", "--output", "bag.csv")
        self.assertEqual(np.loadtxt(self.folder / "bag.csv", delimiter=",", skiprows=1)[0, 1:].tolist(), live)
        (self.folder / "typo.toml").write_text(manifest.replace("knee", "kne"))
        self.assertIn("needs the joint `kne`", self.tickwell("run", "typo.toml", "--input", "bag", status=1))
        self.start("", target="typo.toml").says(
            "needs the joint `kne`", lambda: writers[0].write(joints(hip=1, knee=2, ankle=3))
        )

    def test_time_goes_by_the_stamps(self):
        writer, stamps = self.node.writer("/timed", ros.Imu), iter(range(START_NS, 2 * START_NS, 1_250_000))
        run = self.start(
            copies(gyro='quantity = "angular_rate"', dt='quantity = "dt"')
            + SENSOR("timed", "sensor_msgs/msg/Imu", ""),
            "--rate",
            "100",
        )
        run.until(lambda: (writer.write(imu(next(stamps))), len(run.rows()) > 5)[1], "some ticks")
        self.assert_near([run.rows()[4][-1]], [0.00125])

    def test_a_bundle_carries_its_own_type(self):
        self.write_definitions()
        keys = 'msg = ["Drive.msg", "Motor.msg"]\nfields = ["motors[1].q", "motors[0].current", "on"]'
        (self.folder / "app.toml").write_text(
            copies(x="shape = [3]") + SENSOR("drive", "acme/msg/Drive", keys)
        )
        self.tickwell("compile", "app.toml", "-o", "app.bundle")
        [path.unlink() for path in self.folder.glob("*.msg")]
        writer = self.node.writer("/drive", ros.Drive)
        sent = ros.Drive(
            header(), True, [ros.Motor(1, 2, -3, 4), ros.Motor(5, 6, 7, 8)], "x", Vector3(0, 0, 0)
        )
        self.assertEqual(self.start("", target="app.bundle").gives(lambda: writer.write(sent)), [6, -3, 1])

    def test_an_image(self):
        stage = '[stage.y]\nkind = "picture"\nfrom = "x"\nsize = [2, 1]\n'
        stage += 'channels = "rgb"\nrange = [0, 255]\nfit = "stretch"\n'
        manifest = "[input.x]\npicture = { width = 320, height = 240 }\n[output.y]\n" + stage
        manifest += SENSOR("camera", "sensor_msgs/msg/Image", "")
        line = bytes([3, 2, 1] * 160 + [30, 20, 10] * 160 + [0] * 4)
        sent = ros.Image(header(), 240, 320, "bgr8", 0, len(line), line * 240).serialize()
        writer, run = self.node.writer("/camera", ros.Image), self.start(manifest)
        sent = ros.Image.deserialize(sent)
        np.testing.assert_allclose(
            run.gives(lambda: (writer.write(sent), time.sleep(0.2))), [1, 10, 2, 20, 3, 30], atol=0.6
        )
        small = ros.Image(header(), 2, 2, "mono8", 0, 2, bytes(4))
        run.says("compile it with --picture 2x2,format=grey", lambda: writer.write(small))

    def test_what_is_no_sample_is_skipped(self):
        layout, writer = ros.Layout([], 0), self.node.writer("/array", ros.Float32MultiArray)
        run = self.start(copies(x="shape = [2]") + SENSOR("array", "std_msgs/msg/Float32MultiArray", ""))
        run.gives(lambda: writer.write(ros.Float32MultiArray(layout, [1, 2])))
        run.says(
            "it has 3 numbers, and not 2", lambda: writer.write(ros.Float32MultiArray(layout, [7, 8, 9]))
        )
        writer.write(ros.Float32MultiArray(layout, [7]))
        run.until(
            lambda: run.gives(lambda: writer.write(ros.Float32MultiArray(layout, [3, 4]))) == [3, 4], "more"
        )
        self.assertEqual({tuple(row[1:]) for row in run.rows()}, {(1, 2), (3, 4)})
        writer = self.node.writer("/raw", ros.Imu)
        run = self.start(copies(x='quantity = "orientation"') + SENSOR("raw", "sensor_msgs/msg/Imu", ""))
        run.says("no number for `orientation.w`", lambda: writer.write(imu(0, orientation_variance=-1.0)))

    def test_a_topic_with_no_match_says_why(self):
        wrench = self.node.writer("/other_type", ros.Wrench)
        twists = [self.node.writer(topic, ros.Twist, BEST_EFFORT) for topic in ("/cmd_vel", "/lossy")]
        elsewhere = Node(7).writer("/far", ros.Twist)
        latched = self.node.reader("/latched", ros.Twist, Policy.Durability.TransientLocal)

        def start(name, keys="", **environment):
            manifest = copies(x="shape = [6]") + "safe = 0\n" + SENSOR(name, "geometry_msgs/msg/Twist", keys)
            return self.start(manifest, target=f"{name}{len(environment)}.toml", **environment)

        def send():
            wrench.write(ros.Wrench(Vector3(1, 2, 3), Vector3(4, 5, 6)))
            [it.write(ros.Twist(Vector3(1, 2, 3), Vector3(4, 5, 6))) for it in [*twists, elsewhere]]

        actuator = commands(y="shape = [6]\nsafe = 0") + ACTUATOR("latched", "geometry_msgs/msg/Twist", "")
        for run, why in [
            (start("other_type"), "has the type geometry_msgs/msg/Wrench"),
            (start("cmd_vl"), "did you mean `/cmd_vel`"),
            (start("lossy", 'qos = "reliable"'), "differs in its reliability"),
            (
                start("far", ACTUATOR("near", "geometry_msgs/msg/Twist", ""), ROS_DOMAIN_ID="8"),
                "no publisher on /far in domain 8; check ROS_DOMAIN_ID",
            ),
            (self.start(actuator), "needs another durability"),
        ]:
            run.says(why, send)
            self.assertEqual(run.rows(), [])
            run.stop()
        self.assertEqual(messages(latched), [])
        self.assertEqual(
            start("far", ROS_DOMAIN_ID="7", ROS_LOCALHOST_ONLY="1").gives(send), [1, 2, 3, 4, 5, 6]
        )


class Actuators(Ros):
    def sent(self, kind, outputs, keys, *values):
        """The safe message, and then a command's."""
        name = kind.rsplit("/")[-1]
        reader, heard = self.node.reader(f"/{name}_out", getattr(ros, name), RELIABLE), []
        run = self.start(commands(**outputs) + ACTUATOR(f"{name}_out", kind, keys).replace("100s", "5s"))

        def differ():
            run.feed(*values)
            heard.extend(messages(reader))
            for it in heard:
                if hasattr(it, "header") and name != "JointTrajectory":
                    it.header.stamp = None
            return len(heard) > 1 and heard[0] != heard[-1]

        run.until(lambda: heard.extend(messages(reader)) or bool(heard), "the safe value")
        run.until(differ, "a command")
        self.assertEqual(run.stop(), 0)
        return heard[0], heard[-1]

    def test_chosen_fields_and_zeros(self):
        outputs = {"speed": "shape = [1]\nsafe = 0", "turn": 'shape = [1]\nunit = "deg/s"\nsafe = 0'}
        safe, sent = self.sent(
            "geometry_msgs/msg/Twist", outputs, 'fields = ["linear.x", "angular.z"]', 2, 180
        )
        self.assertEqual(safe, ros.Twist(Vector3(0, 0, 0), Vector3(0, 0, 0)))
        self.assertEqual(sent, ros.Twist(Vector3(2, 0, 0), Vector3(0, 0, math.pi)))

    def test_joints_carry_their_names(self):
        outputs = {
            "torque": f"shape = [3]\n{JOINTS}\nsafe = 0",
            "joint_pos": 'shape = [3]\ncolumns = ["ankle", "hip", "knee"]\nsafe = 0',
        }
        _, sent = self.sent("sensor_msgs/msg/JointState", outputs, "", 1, 2, 3, 6, 4, 5)
        found = {name: (sent.effort[at], sent.position[at]) for at, name in enumerate(sent.name)}
        self.assertEqual((found, sent.velocity), ({"hip": (1, 4), "knee": (2, 5), "ankle": (3, 6)}, []))
        keys = 'fields = "points[0].positions"\nset = { "points[0].time_from_start.nanosec" = 20000000 }'
        _, sent = self.sent("trajectory_msgs/msg/JointTrajectory", {"y": outputs["torque"]}, keys, 1, 2, 3)
        point = ros.Point([1, 2, 3], [], [], [], ros.Time(0, 20_000_000))
        self.assertEqual(
            sent, ros.JointTrajectory(ros.Header(ros.Time(0, 0), ""), ["hip", "knee", "ankle"], [point])
        )

    def test_an_array_and_an_imu_that_gives_only_rates(self):
        safe, sent = self.sent("std_msgs/msg/Float32MultiArray", {"y": "shape = [3]\nsafe = -1"}, "", 1, 2, 3)
        self.assertEqual((safe.data, sent.data), ([-1, -1, -1], [1, 2, 3]))
        _, sent = self.sent(
            "sensor_msgs/msg/Imu", {"y": 'shape = [3]\nquantity = "angular_rate"\nsafe = 0'}, "", 1, 2, 3
        )
        self.assertEqual(
            (sent.angular_velocity, sent.orientation), (Vector3(1, 2, 3), Quaternion(0, 0, 0, 1))
        )
        self.assertEqual((sent.orientation_covariance[0], sent.angular_velocity_covariance[0]), (-1, 0))

    def test_an_own_type_with_defaults_constants_and_integers_that_saturate(self):
        self.write_definitions()
        keys = """msg = ["Drive.msg", "Motor.msg"]
            fields = ["motors[0].current", "motors[1].current", "motors[1].q"]
            set = { on = true, "motors[1].mode" = 3, push.z = -1.5 }"""
        _, sent = self.sent("acme/msg/Drive", {"y": "shape = [3]\nsafe = 0"}, keys, 40000, -2.6, 0.5)
        motors = [ros.Motor(0, 0, 32767, 2.5), ros.Motor(3, 0.5, -3, 2.5)]
        self.assertEqual(sent, ros.Drive(ros.Header(None, ""), True, motors, "arm", Vector3(0, 0, -1.5)))

    def test_an_image(self):
        reader = self.node.reader("/mask", ros.Image, RELIABLE)
        manifest = "[input.x]\npicture = { width = 160, height = 120 }\n[output.y]\nsafe = 0\n"
        manifest += '[stage.y]\nkind = "reshape"\nfrom = "x"\nshape = [120, 160, 3]\n'
        manifest += SENSOR("view", "sensor_msgs/msg/Image", "") + ACTUATOR(
            "mask", "sensor_msgs/msg/Image", ""
        )
        pixels = np.random.default_rng(0).bytes(160 * 120 * 3)
        writer, run = self.node.writer("/view", ros.Image), self.start(manifest)

        def echo():
            writer.write(ros.Image(header(), 120, 160, "rgb8", 0, 480, pixels))
            time.sleep(0.2)
            return next((it for it in messages(reader) if any(it.data)), None)

        heard = run.until(echo, "an image")
        self.assertEqual((heard.height, heard.width, heard.encoding, heard.step), (120, 160, "rgb8", 480))
        self.assertEqual(bytes(heard.data), pixels)

    def test_a_subscriber_that_comes_late_is_met_from_rest(self):
        run = self.start(RAMP + 'kind = "ros2"\ntopic = "/late"\ntype = "std_msgs/msg/Float64"')
        run.says("finds no subscriber")
        reader, heard = self.node.reader("/late", ros.Float64, RELIABLE), []
        run.until(lambda: heard.extend(it.data for it in messages(reader)) or 1 in heard, "the ramp's end")
        self.assertLess(heard[0], 0, heard)

    def test_no_old_command_follows_a_cut(self):
        reader = self.node.reader("/cut", ros.Float64, RELIABLE)
        actuator = ACTUATOR("cut", "std_msgs/msg/Float64", "").replace("100s", "300ms")
        run = self.start(commands(y="shape = [1]\nsafe = 0") + actuator)
        self.check_a_cut(run, run.feed, lambda: [it.data for it in messages(reader)], safe=0)

    def test_a_run_that_ends_in_a_cut_is_not_left_safe(self):
        reader = self.node.reader("/last", ros.Float64, RELIABLE)
        keys = 'kind = "ros2"\ntopic = "/last"\ntype = "std_msgs/msg/Float64"'
        self.check_the_summary(keys, lambda: [it.data for it in messages(reader)])

    def test_safe_values_reach_the_topic_whatever_dies(self):
        reader = self.node.reader("/motor", ros.Float64, RELIABLE)
        keys = 'kind = "ros2"\ntopic = "/motor"\ntype = "std_msgs/msg/Float64"'
        self.check_safety(keys, lambda: [it.data for it in messages(reader)])


class Mistakes(Ros):
    def test_are_shown_when_the_app_is_compiled(self):
        self.write_definitions()
        (self.folder / "Big.msg").write_text("geometry_msgs/Vector3[4000000000] a")
        (self.folder / "Wide.msg").write_text("float64[3] a\nwstring<=8 note")
        sensor, actuator = copies(x="shape = [3]"), commands(y="shape = [3]\nsafe = 0")
        twist, state = "geometry_msgs/msg/Twist", "sensor_msgs/msg/JointState"
        named = commands(y=f"shape = [3]\n{JOINTS}\nsafe = 0", z='shape = [1]\ncolumns = ["hip"]\nsafe = 0')
        for manifest, why in [
            (sensor + SENSOR("s", "Twist", ""), "needs its package"),
            (sensor + SENSOR("s-1", twist, ""), "is no topic"),
            (sensor + SENSOR("s", "acme/msg/Drive", ""), "list the .msg files"),
            (sensor + SENSOR("s", "acme/msg/Drive", 'msg = "Drive.msg"'), "does not define `acme/Motor`"),
            (sensor + SENSOR("s", "sensor_msgs/msg/IMU", ""), "did you mean `sensor_msgs/Imu`"),
            (sensor + SENSOR("s", "acme/msg/Drive", 'msg = "Absent.msg"'), "cannot read Absent.msg"),
            (sensor + SENSOR("s", "acme/msg/Wide", 'msg = "Wide.msg"'), "`note` is a wstring"),
            (sensor + SENSOR("s", "acme/msg/Big", 'msg = "Big.msg"'), "passes the limit of 1048576 values"),
            (sensor + SENSOR("s", "sensor_msgs/msg/Joy", 'fields = "axes[0:9999999999]"'), "has no number"),
            (sensor + SENSOR("s", twist, ""), "choose in `fields`, among `linear`, `angular`"),
            (sensor + SENSOR("s", twist, 'fields = "liner"'), "has no number `liner`"),
            (sensor + SENSOR("s", twist, 'fields = "linear.x"'), "has 3 values, and is given 1"),
            (sensor + SENSOR("s", "sensor_msgs/msg/Image", ""), "it feeds no picture"),
            (actuator + ACTUATOR("a", state, ""), "not clear which fields `y` is"),
            (actuator + ACTUATOR("a", state, 'fields = "position"'), "name the joints"),
            (named + ACTUATOR("a", state, 'fields = ["position", "effort"]'), "nothing gives `effort.knee`"),
            (
                actuator + ACTUATOR("a", twist, 'fields = "linear"\nset = { linear.x = 1 }'),
                "has a value already",
            ),
            (
                actuator + ACTUATOR("a", twist, 'fields = "linear"\nset = { turn = 1 }'),
                "no number or string `turn`",
            ),
            (actuator + ACTUATOR("a", twist, 'fields = "linear.x+linear.x+linear.y"'), "is given two values"),
        ]:
            self.refuses(manifest, why)
