//! Headers as real loggers write them.

use tickwell_bundle::units::GRAVITY;
use tickwell_bundle::{Dtype, Meaning, Port};

use super::*;

const DEGREE: f64 = std::f64::consts::PI / 180.0;
const S: TimeUnit = TimeUnit::Known(1_000_000_000);
const MS: TimeUnit = TimeUnit::Known(1_000_000);
const US: TimeUnit = TimeUnit::Known(1_000);
const UNSTATED: TimeUnit = TimeUnit::Unstated;

/// What an IMU's inputs and their time are bound to.
type Bound = (Option<Binding>, Option<Binding>, TimeColumn);

/// In `header`, a cell with `@` stands for three with x, y and z, `^` for X, Y and Z, and `$` for 0, 1 and 2.
fn imu(header: &str) -> Bound {
    let expand = |cell: &str| match [('@', "xyz"), ('^', "XYZ"), ('$', "012")]
        .iter()
        .find(|mark| cell.contains(mark.0))
    {
        Some((mark, axes)) => axes.chars().map(|axis| cell.replacen(*mark, &axis.to_string(), 1)).collect(),
        None => vec![cell.to_string()],
    };
    let header: Vec<String> = header.split(',').flat_map(expand).collect();
    let (count, header, flags) = (header.len(), Header::new(&header), ReadFlags::default());
    let bind = |name: &str, quantity| {
        let meaning = Meaning { quantity: Some(quantity), ..Meaning::default() };
        let input = Input { port: Port::new(name, Dtype::F32, &[3], 0), range: None, meaning };
        header.find(&input, &flags).unwrap().map(|columns| header.bind(&input, &columns, &flags).unwrap())
    };
    let time = header.time(count, &[], &flags).unwrap().unwrap();
    (bind("accel", Quantity::Acceleration), bind("gyro", Quantity::AngularRate), time)
}

#[test]
fn loggers_headers_give_their_columns_and_units() {
    // The first column and the factor of acceleration, then of angular rate, then the time's column and unit.
    let cases = [
        ("t,a@,g@,qw,q@,movement", (1, 1.0), (4, 1.0), (0, UNSTATED)),
        (",T,A^,G^,M^", (2, 1.0), (5, 1.0), (1, UNSTATED)),
        (
            "#timestamp [ns],b_w_RS_S_@ [rad s^-1],w_RS_S_@ [rad s^-1],a_RS_S_@ [m s^-2]",
            (7, 1.0),
            (4, 1.0),
            (0, TimeUnit::Known(1)),
        ),
        (
            "Timestamp (us),Magnetometer ^ (G),Gyroscope ^ (deg/s),Accelerometer ^ (g)",
            (7, GRAVITY),
            (4, DEGREE),
            (0, US),
        ),
        (
            "Time (s),Linear Acceleration @ (m/s²),Acceleration @ (m/s²),Gyroscope @ (rad/s)",
            (4, 1.0),
            (7, 1.0),
            (0, S),
        ),
        (
            "time,seconds_elapsed,accelerometer_@,gravity_@,gyroscope_@,totalAcceleration_@",
            (11, 1.0),
            (8, 1.0),
            (1, S),
        ),
        ("PacketCounter,SampleTimeFine,FreeAcc_^,Acc_^,Gyr_^,Mag_^", (5, 1.0), (8, 1.0), (1, TimeUnit::Fine)),
        (
            "epoch (ms),time (-13:00),elapsed (s),@-axis (g),@-axis (deg/s)",
            (3, GRAVITY),
            (6, DEGREE),
            (0, MS),
        ),
        (
            "timestamp,gyro_rad[$],gyro_integral_dt,accelerometer_timestamp_relative,accelerometer_m_s2[$]",
            (6, 1.0),
            (1, 1.0),
            (0, UNSTATED),
        ),
        ("host_time,sensor_time,lin_acc_@,ang_vel_@", (2, 1.0), (5, 1.0), (1, UNSTATED)),
        (
            "Zeit (0.1 ms),a@ (0.5 g),ω@ [degree/second]",
            (1, GRAVITY / 2.0),
            (4, DEGREE),
            (0, TimeUnit::Known(100_000)),
        ),
        ("tick_ms,ACCEL_^OUT,GYR^DPS", (1, 1.0), (4, DEGREE), (0, MS)),
        (
            "time (ticks),specific_force_@,roll_rate,pitch_rate,yaw_rate",
            (1, 1.0),
            (4, 1.0),
            (0, TimeUnit::Unknown),
        ),
        ("TimeUS,I,Gyr^,Acc^,EG,EA,T", (5, 1.0), (2, 1.0), (0, US)),
        ("time_usec,@acc,@gyro,@mag", (1, 1.0), (4, 1.0), (0, US)),
        (
            "%time,field.header.stamp,field.orientation.@,field.angular_velocity.@,field.angular_velocity_covariance$,field.linear_acceleration.@",
            (11, 1.0),
            (5, 1.0),
            (1, UNSTATED),
        ),
        ("millis,Ac^,Tmp,Gy^", (1, 1.0), (5, 1.0), (0, MS)),
        ("t_ms,a@_mg,g@_mdps", (1, GRAVITY / 1e3), (4, DEGREE / 1e3), (0, MS)),
        ("t/s,acc_@_m_s2,gyro_@_deg_per_s,gt_acc_@,gyro_bias_@", (1, 1.0), (4, DEGREE), (0, S)),
        ("Time,Acc^(g),As^(°/s),Angle^(°),H^(uT)", (1, GRAVITY), (4, DEGREE), (0, UNSTATED)),
        ("time,gF@,a@,w@", (1, GRAVITY), (7, 1.0), (0, UNSTATED)),
        ("__time,imu/accelerometer_m_s2.0$,imu/gyro_rad.0$", (1, 1.0), (4, 1.0), (0, UNSTATED)),
        ("timestamp,omega_@,alpha_@", (4, 1.0), (1, 1.0), (0, UNSTATED)),
        ("TIMEMS,ACCEL^,GYRO^,angular_acceleration_@", (1, 1.0), (4, 1.0), (0, MS)),
        (
            "ts,userAcceleration^,accelerationIncludingGravity^,rotationRate^",
            (4, 1.0),
            (7, 1.0),
            (0, UNSTATED),
        ),
        ("tms,gyroUnfilt[$],gyroADC[$] (deg/s),accSmooth[$] (g)", (7, GRAVITY), (4, DEGREE), (0, MS)),
        ("t,Acceleration without g @,Low Noise Accelerometer ^,@Rate", (4, 1.0), (7, 1.0), (0, UNSTATED)),
        ("t,accel@g,twist/angular/@,gyro @ [deg/s] (+/-2000)", (1, GRAVITY), (7, DEGREE), (0, UNSTATED)),
        ("timestamp.nsec,timestamp.sec,ax,ay,az (g),gx (dps),gy,gz", (2, GRAVITY), (5, DEGREE), (1, S)),
        ("时间,加速度^(g),角速度^(°/s),角度^(°)", (1, GRAVITY), (4, DEGREE), (0, UNSTATED)),
        ("T (°C),time [µs],A_^ [mg],G_^ [mdps]", (2, GRAVITY / 1e3), (5, DEGREE / 1e3), (1, US)),
    ];
    for (header, accel, gyro, time) in cases {
        let found = imu(header);
        assert_eq!((found.2.column, found.2.unit), time, "{header}");
        for (binding, (first, factor)) in [(found.0, accel), (found.1, gyro)] {
            for (axis, (column, found)) in binding.expect(header).columns.into_iter().enumerate() {
                assert!(column == first + axis && (found / factor - 1.0).abs() < 1e-12, "{header}");
            }
        }
    }
}

#[test]
fn ros_seconds_and_nanoseconds_are_one_time() {
    for time in ["header.stamp.sec,header.stamp.nanosec", "header_stamp_secs,header_stamp_nsecs", "sec,nsec"]
    {
        let time = imu(&format!("Time,{time},linear_acceleration.@,angular_velocity.@")).2;
        assert_eq!((time.column, time.nanoseconds, time.unit), (1, Some(2), S));
    }
}

#[test]
fn other_columns_are_never_taken_for_the_wanted_ones() {
    let others = "Linear Acceleration @ (m/s^2);lin_acc_@;FreeAcc_^;Earth acceleration ^ (g);Gravity ^ (m/s^2);\
        m@;mag_@ (G);acc_cov_$;b_a_RS_S_@ [m s^-2];gt_a@;accel_bias_@;angular_acceleration_@;pos_@;q@;@;a@ (deg)";
    for other in others.split(';') {
        assert!(imu(&format!("t,g@,{other}")).0.is_none(), "{other}");
    }
    for other in ["orientation.@", "rotation_@", "g@ (m/s^2)", "gyro_angle_@", "gForce^", "roll,pitch,yaw"] {
        assert!(imu(&format!("t,a@,{other}")).1.is_none(), "{other}");
    }
}
