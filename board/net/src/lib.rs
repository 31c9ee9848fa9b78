//! ROS 2, CAN and Zenoh devices, and a fleet of boards.
