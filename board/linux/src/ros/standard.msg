MSG: builtin_interfaces/Time
int32 sec
uint32 nanosec
===
MSG: builtin_interfaces/Duration
int32 sec
uint32 nanosec
===
MSG: time
uint32 sec
uint32 nanosec
===
MSG: duration
int32 sec
int32 nanosec
===
MSG: std_msgs/Header
builtin_interfaces/Time stamp
string frame_id
===
MSG: std_msgs/Bool
bool data
===
MSG: std_msgs/Int32
int32 data
===
MSG: std_msgs/Int64
int64 data
===
MSG: std_msgs/Float32
float32 data
===
MSG: std_msgs/Float64
float64 data
===
MSG: std_msgs/MultiArrayDimension
string label
uint32 size
uint32 stride
===
MSG: std_msgs/MultiArrayLayout
std_msgs/MultiArrayDimension[] dim
uint32 data_offset
===
MSG: std_msgs/Float32MultiArray
std_msgs/MultiArrayLayout layout
float32[] data
===
MSG: std_msgs/Float64MultiArray
std_msgs/MultiArrayLayout layout
float64[] data
===
MSG: std_msgs/Int32MultiArray
std_msgs/MultiArrayLayout layout
int32[] data
===
MSG: std_msgs/Int64MultiArray
std_msgs/MultiArrayLayout layout
int64[] data
===
MSG: geometry_msgs/Vector3
float64 x
float64 y
float64 z
===
MSG: geometry_msgs/Quaternion
float64 x
float64 y
float64 z
float64 w 1
===
MSG: geometry_msgs/Vector3Stamped
Header header
Vector3 vector
===
MSG: geometry_msgs/QuaternionStamped
Header header
Quaternion quaternion
===
MSG: geometry_msgs/Twist
Vector3 linear
Vector3 angular
===
MSG: geometry_msgs/TwistStamped
Header header
Twist twist
===
MSG: geometry_msgs/TwistWithCovariance
Twist twist
float64[36] covariance
===
MSG: geometry_msgs/Pose
Vector3 position
Quaternion orientation
===
MSG: geometry_msgs/PoseStamped
Header header
Pose pose
===
MSG: geometry_msgs/PoseWithCovariance
Pose pose
float64[36] covariance
===
MSG: nav_msgs/Odometry
Header header
string child_frame_id
PoseWithCovariance pose
TwistWithCovariance twist
===
MSG: sensor_msgs/Imu
Header header
Quaternion orientation
float64[9] orientation_covariance
Vector3 angular_velocity
float64[9] angular_velocity_covariance
Vector3 linear_acceleration
float64[9] linear_acceleration_covariance
===
MSG: sensor_msgs/MagneticField
Header header
Vector3 magnetic_field
float64[9] magnetic_field_covariance
===
MSG: sensor_msgs/JointState
Header header
string[] name
float64[] position
float64[] velocity
float64[] effort
===
MSG: sensor_msgs/Joy
Header header
float32[] axes
int32[] buttons
===
MSG: sensor_msgs/Image
std_msgs/Header header
uint32 height
uint32 width
string encoding
uint8 is_bigendian
uint32 step
uint8[] data
===
MSG: sensor_msgs/CompressedImage
std_msgs/Header header
string format
uint8[] data
===
MSG: std_msgs/Byte
byte data
===
MSG: std_msgs/ByteMultiArray
std_msgs/MultiArrayLayout layout
byte[] data
===
MSG: std_msgs/Int8
int8 data
===
MSG: std_msgs/Int8MultiArray
std_msgs/MultiArrayLayout layout
int8[] data
===
MSG: std_msgs/UInt8
uint8 data
===
MSG: std_msgs/UInt8MultiArray
std_msgs/MultiArrayLayout layout
uint8[] data
===
MSG: std_msgs/Int16
int16 data
===
MSG: std_msgs/Int16MultiArray
std_msgs/MultiArrayLayout layout
int16[] data
===
MSG: std_msgs/UInt16
uint16 data
===
MSG: std_msgs/UInt16MultiArray
std_msgs/MultiArrayLayout layout
uint16[] data
===
MSG: std_msgs/UInt32
uint32 data
===
MSG: std_msgs/UInt32MultiArray
std_msgs/MultiArrayLayout layout
uint32[] data
===
MSG: std_msgs/UInt64
uint64 data
===
MSG: std_msgs/UInt64MultiArray
std_msgs/MultiArrayLayout layout
uint64[] data
===
MSG: geometry_msgs/Point
float64 x
float64 y
float64 z
===
MSG: geometry_msgs/PointStamped
Header header
Point point
===
MSG: geometry_msgs/Pose2D
float64 x
float64 y
float64 theta
===
MSG: geometry_msgs/PoseArray
Header header
Pose[] poses
===
MSG: geometry_msgs/PoseWithCovarianceStamped
Header header
PoseWithCovariance pose
===
MSG: geometry_msgs/TwistWithCovarianceStamped
Header header
TwistWithCovariance twist
===
MSG: geometry_msgs/Transform
Vector3 translation
Quaternion rotation
===
MSG: geometry_msgs/TransformStamped
Header header
string child_frame_id
Transform transform
===
MSG: geometry_msgs/Wrench
Vector3 force
Vector3 torque
===
MSG: geometry_msgs/WrenchStamped
Header header
Wrench wrench
===
MSG: sensor_msgs/LaserScan
Header header
float32 angle_min
float32 angle_max
float32 angle_increment
float32 time_increment
float32 scan_time
float32 range_min
float32 range_max
float32[] ranges
float32[] intensities
===
MSG: trajectory_msgs/JointTrajectoryPoint
float64[] positions
float64[] velocities
float64[] accelerations
float64[] effort
builtin_interfaces/Duration time_from_start
===
MSG: trajectory_msgs/JointTrajectory
Header header
string[] joint_names
JointTrajectoryPoint[] points
