//! Plugs an embedded-hal driver of one's own into an app: here an MPU-6050, for the demo's model.
//!
//! Add this to the app's manifest:
//!
//!     [sensor.imu]
//!     kind = "driver"
//!     feeds = ["accel", "gyro"]
//!     units = ["g", "deg/s"]
//!
//! and then:
//!
//!     tickwell compile app.toml -o head.bundle
//!     cargo run --release --example own_driver -- head.bundle /dev/i2c-1

use std::error::Error;
use std::io;
use std::path::Path;

use embedded_hal::i2c::I2c;
use linux_embedded_hal::I2cdev;
use tickwell_board::{Devices, SensorDriver};
use tickwell_runtime::{Bundle, Options, Runner, Sink, Step, Summary};

const ADDRESS: u8 = 0x68;
/// Awake on the gyroscope's clock, 1 kHz, ±2,000 °/s, ±16 g, and a flag for each new sample.
const SETTINGS: [[u8; 2]; 5] = [[0x6b, 0x01], [0x1a, 0x01], [0x1b, 0x18], [0x1c, 0x18], [0x38, 0x01]];
/// Followed by three words of acceleration, one of temperature and three of angular rate.
const INT_STATUS: u8 = 0x3a;

struct Mpu6050<B>(B);

fn failed(error: impl embedded_hal::i2c::Error) -> io::Error {
    io::Error::other(error.kind().to_string())
}

impl<B: I2c> Mpu6050<B> {
    fn start(mut bus: B) -> io::Result<Self> {
        SETTINGS.iter().try_for_each(|setting| bus.write(ADDRESS, setting)).map_err(failed)?;
        Ok(Self(bus))
    }
}

impl<B: I2c + Send> SensorDriver for Mpu6050<B> {
    fn read(&mut self, values: &mut [f32]) -> io::Result<bool> {
        let mut bytes = [0; 15];
        self.0.write_read(ADDRESS, &[INT_STATUS], &mut bytes).map_err(failed)?;
        let word = |at: usize| f32::from(i16::from_be_bytes([bytes[1 + 2 * at], bytes[2 + 2 * at]]));
        for axis in 0..3 {
            (values[axis], values[3 + axis]) = (word(axis) / 2048.0, word(4 + axis) / 16.4);
        }
        Ok(bytes[0] & 1 == 1)
    }
}

/// Prints every hundredth row of outputs.
struct Printer;

impl Sink for Printer {
    fn write(&mut self, step: &Step, output: &[f32]) -> io::Result<()> {
        if step.tick.is_multiple_of(100) {
            println!("{:>8.0?}  {output:.3?}", step.time);
        }
        Ok(())
    }
}

/// Runs for 500 samples. `open_bus` is called again whenever the chip stops answering.
pub fn run<B: I2c + Send + 'static>(
    bundle: &Path,
    mut open_bus: impl FnMut() -> io::Result<B> + Send + 'static,
    sink: &mut impl Sink,
) -> Result<Summary, tickwell_runtime::Error> {
    let bundle = Bundle::open(bundle)?;
    let mut devices = Devices::new(&bundle);
    devices.sensor("imu", move || Mpu6050::start(open_bus()?))?;

    let mut options = Options::default();
    options.ticks = Some(500);
    devices.run(Runner::new(&bundle, &options)?, sink)
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args_os().skip(1);
    let (bundle, bus) =
        arguments.next().zip(arguments.next()).ok_or("usage: own_driver BUNDLE /dev/i2c-N")?;
    println!("{}", run(bundle.as_ref(), move || Ok(I2cdev::new(&bus)?), &mut Printer)?);
    Ok(())
}
