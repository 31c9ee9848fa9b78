//! Steps an app from the program's own loop. Run it twice, and it resumes.
//!
//!     tickwell compile demo -o head.bundle
//!     cargo run --release --example own_loop -- head.bundle head.state

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use tickwell_runtime::{Bundle, OnMismatch, Stepper};

const PERIOD: Duration = Duration::from_millis(1);

/// Holds the demo's IMU still at a tilt of 30° for 1,000 ticks. Gives the count of ticks and the output.
pub fn run(bundle: &Path, store: &Path) -> Result<(u64, Vec<f32>), Box<dyn Error>> {
    let bundle = Bundle::open(bundle)?;
    let mut stepper = Stepper::with_store(&bundle, store, OnMismatch::Refuse)?;
    println!("starting at tick {}", stepper.tick());

    let port = |name| bundle.inputs().iter().find(|port| port.name() == name).ok_or("not the demo's bundle");
    let (accel, dt) = (port("accel")?.range(), port("dt")?.range());
    let mut input = vec![0.0; bundle.input_len()];

    for tick in 0..1000 {
        input[accel.clone()].copy_from_slice(&[0.0, 4.905, 8.496]);
        input[dt.start] = PERIOD.as_secs_f32();
        if let Some(fault) = stepper.step(PERIOD * tick, &input)?.fault {
            eprintln!("sample {tick} was rejected: {fault}");
        }
    }

    let result = (stepper.tick(), stepper.output()[bundle.outputs()[0].range()].to_vec());
    stepper.finish()?;
    Ok(result)
}

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<_> = std::env::args_os().skip(1).collect();
    let [bundle, store] = &args[..] else { return Err("usage: own_loop BUNDLE STORE".into()) };
    let (tick, orientation) = run(bundle.as_ref(), store.as_ref())?;
    println!("orientation after {tick} ticks: {orientation:.3?}");
    Ok(())
}
