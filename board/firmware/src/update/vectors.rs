//! Self-test vectors: some ticks from a cold start, with the outputs that the signer's machine gave.

use std::io;
use std::time::Duration;

use tickwell_runtime::{Bundle, Port, Sensor, Stepper};

use crate::bytes::{get_floats, get_u64, put_floats};
use crate::error::refusal;

const TICKS: usize = 64;
/// Large rows get fewer ticks, though never under two.
const BYTES: usize = 1 << 20;
/// Of the largest magnitude that an output reaches. Only a CPU without fused multiply-add differs at all.
const TOLERANCE: f32 = 2e-4;

fn row_bytes(bundle: &Bundle) -> usize {
    8 + 4 * (bundle.input_len() + bundle.output_len())
}

/// A row with zeros between its ports, so that the same app always gives the same bytes.
fn clean(ports: &[Port], row: &[f32]) -> Vec<f32> {
    let mut clean = vec![0.0; row.len()];
    ports.iter().for_each(|port| clean[port.range()].copy_from_slice(&row[port.range()]));
    clean
}

/// Runs the app on the first rows of `sensor`.
pub fn record_vectors(bundle: &Bundle, sensor: &mut dyn Sensor) -> io::Result<Vec<u8>> {
    let mut stepper = Stepper::new(bundle).map_err(refusal)?;
    let (mut input, mut vectors, mut has_good_tick) = (vec![0.0; bundle.input_len()], Vec::new(), false);
    for _ in 0..(BYTES / row_bytes(bundle)).clamp(2, TICKS) {
        let Some(time) = sensor.read(&mut input)? else { break };
        has_good_tick |= stepper.step(time, &input).map_err(refusal)?.fault.is_none();
        vectors.extend((time.as_nanos() as u64).to_le_bytes());
        put_floats(&mut vectors, &clean(bundle.inputs(), &input));
        put_floats(&mut vectors, &clean(bundle.outputs(), stepper.output()));
    }
    if !has_good_tick {
        return Err(refusal(
            "the app rejects every tick of its self-test, which would prove nothing; \
             give a recording of good samples with --input",
        ));
    }
    Ok(vectors)
}

/// Runs the vectors, and gives their number of ticks if every output matches.
pub fn self_test(bundle: &Bundle, vectors: &[u8]) -> io::Result<usize> {
    let rows = vectors.chunks_exact(row_bytes(bundle));
    if vectors.is_empty() || !rows.remainder().is_empty() {
        return Err(refusal("its vectors do not fit its inputs and outputs"));
    }
    let rows: Vec<_> = rows.map(|row| (get_u64(row, 0), get_floats(&row[8..]))).collect();
    let tolerance = |port: &Port| {
        let values = rows.iter().flat_map(|(_, row)| &row[bundle.input_len()..][port.range()]);
        TOLERANCE * values.fold(0.0, |most: f32, value| most.max(value.abs()))
    };
    let tolerances: Vec<f32> = bundle.outputs().iter().map(tolerance).collect();
    let mut stepper = Stepper::new(bundle).map_err(refusal)?;
    for (tick, (time_ns, row)) in rows.iter().enumerate() {
        let (input, expected) = row.split_at(bundle.input_len());
        stepper.step(Duration::from_nanos(*time_ns), input).map_err(refusal)?;
        for (port, &tolerance) in bundle.outputs().iter().zip(&tolerances) {
            let is_close = |at: usize| (stepper.output()[at] - expected[at]).abs() <= tolerance;
            if let Some(at) = port.range().find(|&at| !is_close(at)) {
                let (name, index) = (port.name(), at - port.range().start);
                let (found, expected) = (stepper.output()[at], expected[at]);
                return Err(refusal(format!(
                    "at tick {tick}, {name}[{index}] is {found:?} and not {expected:?}"
                )));
            }
        }
    }
    Ok(rows.len())
}
