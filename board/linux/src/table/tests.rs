//! Headers as real loggers write them, and the spellings of numbers and times.

use tickwell_bundle::units::GRAVITY;
use tickwell_bundle::{Dtype, Input, Meaning, Port, Quantity};

use super::*;

const DEGREE: f64 = std::f64::consts::PI / 180.0;
const S: TimeUnit = TimeUnit::Known(1_000_000_000);
const MS: TimeUnit = TimeUnit::Known(1_000_000);
const US: TimeUnit = TimeUnit::Known(1_000);
const UNSTATED: TimeUnit = TimeUnit::Unstated;

fn input(name: &str, offset: usize, elements: usize, quantity: Option<Quantity>) -> Input {
    let port = Port::new(name, Dtype::F32, &[elements], offset);
    Input { port, range: None, meaning: Meaning { quantity, ..Meaning::default() } }
}

/// In `header`, a cell with `@` stands for three with x, y and z, `^` for X, Y and Z, and `$` for 0, 1 and 2.
fn imu(header: &str, choices: &Choices) -> Result<Binding, String> {
    let expand = |cell: &str| match [('@', "xyz"), ('^', "XYZ"), ('$', "012")]
        .iter()
        .find(|mark| cell.contains(mark.0))
    {
        Some((mark, axes)) => axes.chars().map(|axis| cell.replacen(*mark, &axis.to_string(), 1)).collect(),
        None => vec![cell.to_string()],
    };
    let header: Vec<String> = header.split(',').flat_map(expand).collect();
    let accel = input("accel", 0, 3, Some(Quantity::Acceleration));
    let gyro = input("gyro", 3, 3, Some(Quantity::AngularRate));
    bind(&header, &[&accel, &gyro, &input("dt", 6, 1, Some(Quantity::Dt))], choices)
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
        (
            "PacketCounter,SampleTimeFine,FreeAcc_^,Acc_^,Gyr_^,Mag_^",
            (5, 1.0),
            (8, 1.0),
            (1, TimeUnit::SampleTimeFine),
        ),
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
        let binding = imu(header, &Choices::default()).unwrap_or_else(|why| panic!("{header}: {why}"));
        assert_eq!(binding.time.map(|time| (time.column, time.unit)), Some(time), "{header}");
        assert_eq!(binding.feeds.len(), 6, "{header}");
        for feed in binding.feeds {
            let (first, factor) = if feed.slot < 3 { accel } else { gyro };
            assert_eq!(feed.column, first + feed.slot % 3, "{header}");
            assert!((feed.factor / factor - 1.0).abs() < 1e-12, "{header}: {feed:?}");
        }
    }
}

#[test]
fn ros_seconds_and_nanoseconds_are_one_time() {
    for time in ["header.stamp.sec,header.stamp.nanosec", "header_stamp_secs,header_stamp_nsecs", "sec,nsec"]
    {
        let binding =
            imu(&format!("Time,{time},linear_acceleration.@,angular_velocity.@"), &Choices::default());
        let time = binding.unwrap().time.unwrap();
        assert_eq!((time.column, time.nanoseconds, time.unit), (1, Some(2), S));
    }
}

#[test]
fn other_columns_are_never_taken_for_the_wanted_ones() {
    let others = "Linear Acceleration @ (m/s^2);lin_acc_@;FreeAcc_^;Earth acceleration ^ (g);Gravity ^ (m/s^2);\
        m@;mag_@ (G);acc_cov_$;b_a_RS_S_@ [m s^-2];gt_a@;accel_bias_@;angular_acceleration_@;pos_@;q@;@;a@ (deg)";
    for other in others.split(';') {
        let why = imu(&format!("t,g@,{other}"), &Choices::default()).expect_err(other);
        assert!(why.contains("no columns feed `accel`") && why.contains("--columns accel="), "{why}");
    }
    for other in ["orientation.@", "rotation_@", "g@ (m/s^2)", "gyro_angle_@", "gForce^", "roll,pitch,yaw"] {
        assert!(imu(&format!("t,a@,{other}"), &Choices::default()).expect_err(other).contains("`gyro`"));
    }
}

#[test]
fn ambiguity_is_an_error_that_a_choice_settles() {
    for header in ["t,g@,imu1_acc_@,imu2_acc_@", "t,g@,a@,a@", "t,g@,a@,acc_@"] {
        assert!(imu(header, &Choices::default()).unwrap_err().contains("--columns accel=8,9,10"), "{header}");
        let (columns, units) =
            (vec![("accel".into(), vec!["8-10".into()])], vec![("accel".into(), "0.5g".into())]);
        let binding = imu(header, &Choices { columns, units, ..Choices::default() }).unwrap();
        assert_eq!(binding.feeds[2], Feed { column: 9, slot: 2, factor: GRAVITY / 2.0 });
    }
    assert!(imu("t,g@,a@ (LSB)", &Choices::default()).unwrap_err().contains("--unit accel="));
}

#[test]
fn an_input_without_a_quantity_goes_by_its_name() {
    let (obs, gain) = (input("obs", 0, 2, None), input("gain", 2, 1, None));
    for header in ["gain,obs[1],obs[0]", "Gain,OBS_1,OBS_0", "gain,obs2,obs1"] {
        let binding =
            bind(&header.split(',').collect::<Vec<_>>(), &[&obs, &gain], &Choices::default()).unwrap();
        assert_eq!(binding.feeds.iter().map(|feed| feed.column).collect::<Vec<_>>(), [2, 1, 0], "{header}");
    }
    assert!(bind(&["a", "b", "c"], &[&obs, &gain], &Choices::default()).is_err());
    assert_eq!(bind(&["", "t", "a", "b"], &[&obs], &Choices::default()).unwrap().feeds[0].column, 2);
}

#[test]
fn cells_lose_their_quotes_and_padding() {
    let cells = |byte, line| Separator::Byte(byte).cells(line).collect::<Vec<_>>();
    assert_eq!(cells(b',', r#"1, "a, ""b""" ,,2"#), ["1", r#"a, ""b"""#, "", "2"]);
    assert_eq!(cells(b';', "0,5;1,5"), ["0,5", "1,5"]);
    assert_eq!(cells(b',', "1,\t2"), ["1", "2"]);
    assert!(Separator::Spaces.cells("  t (s)   a [m s^-2] ").eq(["t (s)", "a [m s^-2]"]));
}

#[test]
fn numbers_take_one_decimal_mark() {
    for cell in ["-1.5", "−1.5", "(1.5)", "1.5-", "-15E-1", "－１．５"] {
        assert_eq!(number(cell, false), Some(-1.5), "{cell}");
    }
    assert_eq!(number("1,5", true), Some(1.5));
    assert!(["", "N/A", "#DIV/0!", "NaN"].iter().all(|cell| number(cell, true).is_some_and(f64::is_nan)));
    for (cell, comma) in
        [("1,5", false), ("1.500", true), ("1.234,5", true), ("about 3", false), ("1e", false)]
    {
        assert_eq!(number(cell, comma), None, "{cell}");
    }
}

#[test]
fn stamps_are_exact() {
    const NOW: i128 = 1_700_000_000_123_456_789;
    let cases = [
        ("1700000000123456789", 1, NOW),
        ("1.700000000123456789e18", 1, NOW),
        ("1700000000123.456789", 1_000_000, NOW),
        ("1700000000.123456789", 1_000_000_000, NOW),
        ("2023-11-14T22:13:20.123456789Z", 1_000_000_000, NOW),
        ("2023-11-14 23:43:20.123456789+01:30", 1_000_000_000, NOW),
        ("2024-02-29T00.00.00.5", 1_000_000_000, 1_709_164_800_500_000_000),
        ("2023.11.14 22:13:20.123456789", 1_000_000_000, NOW),
        ("1970-1-1 0:0:7:5", 1_000_000_000, 7_005_000_000),
        ("05-Jan-2024 12:00:01.5 AM", 1_000_000_000, 1_500_000_000),
        ("1:00:00 PM", 1_000_000_000, 46_800_000_000_000),
        ("12:30.50", 1_000_000_000, 750_500_000_000),
        ("0.005 sec", 1_000_000_000, 5_000_000),
        ("0 days 00:01:01.25", 1_000_000_000, 61_250_000_000),
        ("0.30000000000000004", 1_000_000_000, 300_000_000),
        ("-4.9999999999e-3", 1_000_000_000, -5_000_000),
    ];
    for (cell, unit_ns, wanted) in cases {
        assert_eq!(Stamp::parse(cell, false).map(|stamp| stamp.nanoseconds(unit_ns)), Some(wanted), "{cell}");
    }
    for cell in ["", ".", "nan", "1e99", "01/02/2024", "2024-13-01 00:00:00", "1:2:3 noon"] {
        assert_eq!(Stamp::parse(cell, false), None, "{cell}");
    }
}
