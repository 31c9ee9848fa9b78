//! Hands a sensor to a runner, which keeps the time on a pinned core.
//!
//!     tickwell compile demo -o head.bundle
//!     cargo run --release --example sensor -- head.bundle

use std::error::Error;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use tickwell_runtime::{Bundle, CountingAllocator, Options, Port, Runner, Sensor, Sink, Step, Summary};

/// Lets the summary say how often the tick thread allocated.
#[global_allocator]
static HEAP: CountingAllocator = CountingAllocator::new();

/// An IMU lying flat on a turntable that turns at one radian a second.
struct Turntable {
    accel: Range<usize>,
    gyro: Range<usize>,
    dt: Range<usize>,
    period: Duration,
    time: Duration,
}

// A real device would block in `read` until its next sample, and return true from `is_live`.
impl Sensor for Turntable {
    fn read(&mut self, input: &mut [f32]) -> io::Result<Option<Duration>> {
        input[self.accel.clone()].copy_from_slice(&[0.0, 0.0, 9.81]);
        input[self.gyro.clone()].copy_from_slice(&[0.0, 0.0, 1.0]);
        input[self.dt.start] = self.period.as_secs_f32();
        self.time += self.period;
        Ok(Some(self.time))
    }
}

/// Prints every hundredth orientation.
struct Printer(Range<usize>);

impl Sink for Printer {
    fn write(&mut self, step: &Step, output: &[f32]) -> io::Result<()> {
        if step.tick.is_multiple_of(100) {
            println!("{:>8.0?}  {:.3?}", step.time, &output[self.0.clone()]);
        }
        Ok(())
    }
}

/// Runs the demo's bundle for 500 ticks at its own rate.
pub fn run(bundle: &Path) -> Result<Summary, Box<dyn Error>> {
    let bundle = Bundle::open(bundle)?;
    let port = |name| {
        bundle
            .inputs()
            .iter()
            .find(|port| port.name() == name)
            .map(Port::range)
            .ok_or("not the demo's bundle")
    };
    let period = bundle.period().ok_or("the app has no rate")?;
    let sensor = Turntable {
        accel: port("accel")?,
        gyro: port("gyro")?,
        dt: port("dt")?,
        period,
        time: Duration::ZERO,
    };

    let mut options = Options::default();
    options.ticks = Some(500);
    let runner = Runner::new(&bundle, &options)?;
    runner.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
    Ok(runner.run(sensor, &mut Printer(bundle.outputs()[0].range()))?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let bundle = std::env::args_os().nth(1).ok_or("usage: sensor BUNDLE")?;
    println!("{}", run(bundle.as_ref())?);
    Ok(())
}
