//! A program's own drivers, through the library.

use std::io;
use std::sync::{Arc, Mutex};

use embedded_hal::i2c::{self, Operation};
use tickwell_board::{ActuatorDriver, Devices, SensorDriver};
use tickwell_runtime::{Bundle, Handle, Options, Pace, Runner, Sink, Step};

use crate::own_driver_example;
use crate::support::{SAFE, echoing, eventually, summing};

/// An MPU-6050 that lies flat and turns at 100 degrees a second. It drops off the bus after 300 transfers.
struct Chip {
    is_awake: bool,
    transfers: u32,
}

impl i2c::ErrorType for Chip {
    type Error = i2c::ErrorKind;
}

impl i2c::I2c for Chip {
    fn transaction(&mut self, address: u8, operations: &mut [Operation<'_>]) -> Result<(), Self::Error> {
        self.transfers += 1;
        std::thread::sleep(std::time::Duration::from_micros(500));
        match operations {
            _ if address != 0x68 || self.transfers > 300 => return Err(i2c::ErrorKind::Bus),
            [Operation::Write([0x6b, power])] => self.is_awake = power & 0x40 == 0,
            [Operation::Write([0x3a]), Operation::Read(bytes)] => {
                bytes[0] = self.is_awake.into();
                bytes[1..].copy_from_slice([0, 0, 2048, -1, 0, 0, 1640].map(i16::to_be_bytes).as_flattened());
            }
            _ => {}
        }
        Ok(())
    }
}

struct Last(Vec<f32>);

impl Sink for Last {
    fn write(&mut self, _: &Step, output: &[f32]) -> io::Result<()> {
        self.0 = output.into();
        Ok(())
    }
}

#[test]
fn the_example_converts_units_and_reopens_its_chip() {
    let settings = "[input.accel]\nquantity = 'acceleration'\n[input.gyro]\nquantity = 'angular_rate'\n\
                    [sensor.imu]\nkind = 'driver'\nfeeds = ['accel', 'gyro']\nunits = ['g', 'deg/s']\n";
    let sandbox = echoing(&[("gyro", 3), ("accel", 3)], settings);
    sandbox.run("compile app.toml -o app.bundle").ok();
    sandbox.run("run app.bundle").refused(&["sensor `imu`", "tickwell-board"]);

    let (path, mut last) = (sandbox.path("app.bundle"), Last(Vec::new()));
    let summary =
        own_driver_example::run(&path, || Ok(Chip { is_awake: false, transfers: 0 }), &mut last).unwrap();
    assert!(summary.ticks == 500 && summary.sensors[0].reopens >= 1, "{summary}");
    let seen: Vec<f32> =
        Bundle::open(path).unwrap().outputs().iter().flat_map(|port| last.0[port.range()].to_vec()).collect();
    let expected = [0.0, 0.0, 100f32.to_radians(), 0.0, 0.0, 9.80665];
    assert!(seen.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4), "{seen:?}");
}

#[derive(Clone, Default)]
struct Motor(Arc<Mutex<Vec<f32>>>);

impl ActuatorDriver for Motor {
    fn write(&mut self, values: &[f32]) -> io::Result<()> {
        self.0.lock().unwrap().extend(values);
        Ok(())
    }
}

/// Gives one sample, and panics once the motor has moved.
struct Faulty(Motor, bool);

impl SensorDriver for Faulty {
    fn read(&mut self, values: &mut [f32]) -> io::Result<bool> {
        if std::mem::replace(&mut self.1, true) {
            eventually(|| self.0.0.lock().unwrap().contains(&5.0).then_some(()));
            panic!("a bug in a driver");
        }
        values[0] = 5.0;
        Ok(true)
    }
}

/// The sum, between a program's `dial` and its `motor`.
fn driven(timeout: &str) -> (Bundle, Runner) {
    let sandbox = summing(&format!(
        "[sensor.dial]\nkind = 'driver'\n[actuator.motor]\nkind = 'driver'\ntimeout = '{timeout}'\n"
    ));
    sandbox.run("compile app.toml -o app.bundle").ok();
    let (bundle, mut options) = (Bundle::open(sandbox.path("app.bundle")).unwrap(), Options::default());
    options.pace = Pace::Max;
    let runner = Runner::new(&bundle, &options).unwrap();
    (bundle, runner)
}

#[test]
fn a_driver_that_panics_leaves_the_actuators_safe() {
    let (bundle, runner) = driven("60s");
    let (mut devices, motor) = (Devices::new(&bundle), Motor::default());
    let (watched, driven) = (motor.clone(), motor.clone());
    assert!(devices.actuator("moter", || Ok(Motor::default())).is_err());
    devices.actuator("motor", move || Ok(driven.clone())).unwrap();
    devices.sensor("dial", move || Ok(Faulty(watched.clone(), false))).unwrap();

    let error = devices.run(runner, &mut ()).unwrap_err();
    assert!(error.to_string().contains("a bug in a driver"), "{error}");
    assert_eq!(*motor.0.lock().unwrap(), [SAFE, 5.0, SAFE]);
}

/// Gives 1 twice: the second time once the motor is stuck in its write of the first.
struct Twice(Motor, usize);

impl SensorDriver for Twice {
    fn read(&mut self, values: &mut [f32]) -> io::Result<bool> {
        let is_due = self.1 == 0 || (self.1 == 1 && self.0.0.lock().unwrap().contains(&1.0));
        (values[0], self.1) = (1.0, self.1 + usize::from(is_due));
        Ok(is_due)
    }
}

/// Holds its first output until the second has been made, and has outlived the timeout.
struct Sticky(Motor, Handle);

impl ActuatorDriver for Sticky {
    fn write(&mut self, values: &[f32]) -> io::Result<()> {
        self.0.write(values)?;
        if values == [1.0] {
            eventually(|| (self.1.ticks() == 2).then_some(()));
            std::thread::sleep(std::time::Duration::from_millis(800));
            self.1.stop();
        }
        Ok(())
    }
}

#[test]
fn an_output_that_is_late_gives_way_to_the_safe_value() {
    let (bundle, runner) = driven("700ms");
    let (mut devices, motor, run) = (Devices::new(&bundle), Motor::default(), runner.handle());
    let (watched, driven) = (motor.clone(), motor.clone());
    devices.actuator("motor", move || Ok(Sticky(driven.clone(), run.clone()))).unwrap();
    devices.sensor("dial", move || Ok(Twice(watched.clone(), 0))).unwrap();
    let summary = devices.run(runner, &mut ()).unwrap();
    assert_eq!([summary.ticks, summary.actuators[0].outputs, summary.actuators[0].timeouts], [2, 1, 1]);
    let mut values = motor.0.lock().unwrap().clone();
    values.dedup();
    assert_eq!(values, [SAFE, 1.0, SAFE]);
}
