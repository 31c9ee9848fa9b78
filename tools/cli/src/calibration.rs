//! The ranges of an app's tensors on the user's recording, from which `--precision int8` quantises them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tickwell_bundle::Bundle;
use tickwell_models::{Measured, Ranges};
use tickwell_recordings::Recording;
use tickwell_runtime::{Sensor, Stepper};

use crate::{Failure, Result, note, progress};

/// The rest of a long recording is left out after so many multiply-adds, which take a core some tens of seconds.
const MAX_WORK: u64 = 1 << 39;

/// `None` unless the bundle was compiled to measure ranges.
pub fn measure(bundle: &Bundle, recording: &Recording) -> Result<Option<Measured>> {
    let ports = || {
        bundle.app().state.iter().map(|state| &state.port).filter(|port| port.name.starts_with(Ranges::STATE))
    };
    let mut ranges: Vec<_> = ports().map(|port| vec![[0.0_f32; 2]; port.elements() / 2]).collect();
    if ranges.is_empty() {
        return Ok(None);
    }
    let loaded = tickwell_runtime::Bundle::try_from(bundle.clone())?;
    let (mut stepper, mut rows) = (Stepper::new(&loaded)?, recording.rows(bundle.app())?);
    stepper.assume_running();
    let work: u64 = bundle.kernels()?.iter().map(|kernel| kernel.multiply_adds).sum();
    let (most, done) = (rows.ticks().min(MAX_WORK.div_ceil(work.max(1))), AtomicU64::new(0));
    let (mut input, mut accepted) = (vec![0.0; loaded.input_len()], 0);
    let pass = || -> Result {
        while done.fetch_add(1, Relaxed) < most
            && let Some(time) = rows.read(&mut input)?
        {
            if stepper.step(time, &input)?.fault.is_none() {
                accepted += 1;
                let extremes = ports().flat_map(|port| stepper.state()[port.words()].as_chunks().0);
                for (range, &[low, high]) in ranges.iter_mut().flatten().zip(extremes) {
                    *range = [range[0].min(low), range[1].max(high)];
                }
            }
        }
        Ok(())
    };
    progress::during(Some(most), || done.load(Relaxed), pass)?;
    if accepted == 0 {
        return Err(Failure::at(
            recording.path(),
            "every tick is rejected, so int8 cannot be calibrated; check its values",
        ));
    }
    note!("note: int8 is calibrated on {accepted} ticks of {}", recording.path().display());
    Ok(Some(ports().map(|port| port.name.clone()).zip(ranges).collect()))
}
