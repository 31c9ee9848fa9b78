//! Self-test vectors: some ticks from a cold start, with the outputs that the signer's machine gave.

use std::io;
use std::time::Duration;

use tickwell_runtime::{Bundle, Dtype, Port, Scalar, Sensor, Span, Stepper};

use super::package::Package;
use crate::bytes::{get_floats, get_u64, put_floats};
use crate::error::refusal;

const TICKS: usize = 64;
/// Large rows get fewer ticks, though never under two.
const BYTES: usize = 1 << 20;
/// Of the largest magnitude that a float output reaches. Only a CPU without fused multiply-add differs at all.
const TOLERANCE: f64 = 2e-4;

fn row_bytes(bundle: &Bundle) -> usize {
    8 + 4 * (bundle.input_len() + bundle.output_len())
}

/// A row with zeros between its ports, so that the same app always gives the same bytes.
fn clean(ports: &[Port], row: &[f32]) -> Vec<f32> {
    let mut clean = vec![0.0; row.len()];
    ports.iter().for_each(|port| clean[port.words()].copy_from_slice(&row[port.words()]));
    clean
}

/// Runs the app on the first rows of `sensor`.
pub fn record_vectors(bundle: &Bundle, sensor: &mut dyn Sensor) -> io::Result<Vec<u8>> {
    let mut stepper = Stepper::new(bundle).map_err(refusal)?;
    stepper.assume_running();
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

/// Where the ports lie in a row of the vectors, and its length. With a version 1 bundle, each element is a float.
fn layout(ports: &[Port], length: usize, is_version_1: bool) -> (Vec<Span>, usize) {
    if !is_version_1 || ports.iter().all(|port| port.dtype == Dtype::F32) {
        return (ports.iter().map(Port::span).collect(), length);
    }
    let mut end = 0_usize;
    let place = |port: &Port| {
        let span = Span { dtype: Dtype::F32, offset: end.next_multiple_of(16), elements: port.elements() };
        end = span.words().end;
        span
    };
    (ports.iter().map(place).collect(), end)
}

/// Runs an update's vectors on its `bundle`, and gives their number of ticks if every output matches.
pub fn self_test(package: &Package, bundle: &Bundle) -> io::Result<usize> {
    let is_version_1 =
        package.bundle_bytes()[tickwell_bundle::MAGIC.len()..].starts_with(&1_u32.to_le_bytes());
    let (inputs, input_len) = layout(bundle.inputs(), bundle.input_len(), is_version_1);
    let (outputs, output_len) = layout(bundle.outputs(), bundle.output_len(), is_version_1);
    let rows = package.vectors().chunks_exact(8 + 4 * (input_len + output_len));
    if package.vectors().is_empty() || !rows.remainder().is_empty() {
        return Err(refusal("its vectors do not fit its inputs and outputs"));
    }
    let rows: Vec<_> = rows.map(|row| (get_u64(row, 0), get_floats(&row[8..]))).collect();
    let peak = |span: &Span| {
        let values = rows.iter().flat_map(|(_, row)| span.values(&row[input_len..]));
        values.fold(0.0, |most: f64, value| most.max(value.to_f64().abs()))
    };
    let peaks: Vec<f64> = outputs.iter().map(peak).collect();
    let (mut stepper, mut input) = (Stepper::new(bundle).map_err(refusal)?, vec![0.0; bundle.input_len()]);
    stepper.assume_running();
    for (tick, (time_ns, row)) in rows.iter().enumerate() {
        for (port, span) in bundle.inputs().iter().zip(&inputs) {
            let mut values = span.values(row).enumerate();
            values
                .try_for_each(|(index, value)| port.span().set(&mut input, index, value))
                .map_err(refusal)?;
        }
        stepper.step(Duration::from_nanos(*time_ns), &input).map_err(refusal)?;
        for ((port, span), peak) in bundle.outputs().iter().zip(&outputs).zip(&peaks) {
            let differs = |&(_, (found, expected)): &(usize, (Scalar, Scalar))| match port.dtype.is_float() {
                true => !(0.0..=TOLERANCE * peak).contains(&(found.to_f64() - expected.to_f64()).abs()),
                false => found != expected,
            };
            let pairs = port.span().values(stepper.output()).zip(span.values(&row[input_len..]));
            if let Some((index, (found, expected))) = pairs.enumerate().find(differs) {
                return Err(refusal(format!(
                    "at tick {tick}, {}[{index}] is {found} and not {expected}",
                    port.name
                )));
            }
        }
    }
    Ok(rows.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_vectors_of_a_version_1_update_with_integer_ports_match() {
        let update = include_bytes!("../../../../tests/fixtures/v1-typed.update");
        let package = Package::verify(update.to_vec(), None).unwrap();
        assert_eq!(self_test(&package, &package.bundle().unwrap()).unwrap(), 2);
    }
}
