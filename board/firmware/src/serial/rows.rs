//! Rows of inputs and of outputs, in the bodies of packets.

use std::io;
use std::time::Duration;

use tickwell_runtime::Fault;

use crate::bytes::{field, get_floats, get_u64, put_floats};
use crate::error::refusal;

/// A fault's code is one more than its place here.
const FAULTS: [Fault; 9] = [
    Fault::InputNotFinite,
    Fault::InputOutOfRange,
    Fault::Arithmetic,
    Fault::StateNotFinite,
    Fault::StateOutOfRange,
    Fault::OutputNotFinite,
    Fault::SensorStale,
    Fault::RecallInput,
    Fault::OutputOutOfRange,
];

fn rows(bytes: &[u8], row_bytes: usize) -> io::Result<impl Iterator<Item = &[u8]>> {
    match bytes.len() % row_bytes {
        0 => Ok(bytes.chunks(row_bytes)),
        _ => Err(refusal(format!("the rows do not have the running app's {row_bytes} bytes each"))),
    }
}

/// Appends a row of inputs.
pub fn put_input(bytes: &mut Vec<u8>, time: Duration, values: &[f32]) {
    bytes.extend((time.as_nanos() as u64).to_le_bytes());
    put_floats(bytes, values);
}

pub(crate) fn get_inputs(bytes: &[u8], len: usize) -> io::Result<Vec<(Duration, Vec<f32>)>> {
    let row = |row: &[u8]| (Duration::from_nanos(get_u64(row, 0)), get_floats(&row[8..]));
    Ok(rows(bytes, 8 + 4 * len)?.map(row).collect())
}

pub(crate) fn output_row(step: &tickwell_runtime::Step, values: &[f32]) -> Vec<u8> {
    let code = |fault| FAULTS.iter().position(|&known| known == fault).unwrap_or(FAULTS.len()) as u32 + 1;
    let mut bytes = step.tick.to_le_bytes().to_vec();
    bytes.extend((step.time.as_nanos() as u64).to_le_bytes());
    bytes.extend(step.fault.map_or(0, code).to_le_bytes());
    put_floats(&mut bytes, values);
    bytes
}

/// The rows of outputs in an answer, each of `len` floats.
pub fn get_outputs(bytes: &[u8], len: usize) -> io::Result<Vec<(tickwell_runtime::Step, Vec<f32>)>> {
    let row = |row: &[u8]| {
        let mut step = tickwell_runtime::Step::default();
        (step.tick, step.time) = (get_u64(row, 0), Duration::from_nanos(get_u64(row, 8)));
        let place = u32::from_le_bytes(field(row, 16)).checked_sub(1);
        step.fault = place.map(|place| FAULTS.get(place as usize).copied().unwrap_or(Fault::Arithmetic));
        (step, get_floats(&row[20..]))
    };
    Ok(rows(bytes, 20 + 4 * len)?.map(row).collect())
}
