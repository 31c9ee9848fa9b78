//! The rows that a benchmark feeds, held in memory so that no file is read while it runs.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tickwell_bundle::{App, Dtype};
use tickwell_runtime::Sensor;

use crate::Result;
use crate::recording::Recording;

const MAX_ROWS: usize = 256;
/// More would push the weights out of the shared cache, which a real sensor does not do.
const MAX_FLOATS: usize = 1 << 19;

pub type Rows = Arc<[Vec<f32>]>;

/// The recording's first rows, or noise within each input's range. There is at least one.
pub fn rows(app: &App, length: usize, recording: Option<&Recording>) -> Result<Rows> {
    let count = (MAX_FLOATS / length.max(1)).clamp(1, MAX_ROWS);
    let Some(recording) = recording else {
        let mut random = fastrand::Rng::with_seed(1);
        return Ok((0..count).map(|_| noise(app, length, &mut random)).collect());
    };
    let (mut source, mut rows, mut row) = (recording.rows(app)?, Vec::new(), vec![0.0; length]);
    while rows.len() < count && source.read(&mut row)?.is_some() {
        rows.push(row.clone());
    }
    Ok(rows.into())
}

/// Floats are positive, so that they suit a logarithm. Integers are 0, which suits an index.
fn noise(app: &App, length: usize, random: &mut fastrand::Rng) -> Vec<f32> {
    let mut row = vec![0.0; length];
    for input in &app.inputs {
        for (index, slot) in row[input.port.offset..][..input.port.elements()].iter_mut().enumerate() {
            let value = if input.port.dtype == Dtype::F32 { 0.01 + 0.5 * random.f32() } else { 0.0 };
            *slot = input
                .range
                .as_ref()
                .map_or(value, |range| value.max(range.low.at(index)).min(range.high.at(index)));
        }
    }
    row
}

/// Gives the rows round and round, for a time from its first.
pub struct Feed {
    rows: Rows,
    next: usize,
    length: Duration,
    began: Option<Instant>,
}

impl Feed {
    pub fn new(rows: Rows, length: Duration) -> Self {
        Self { rows, next: 0, length, began: None }
    }
}

impl Sensor for Feed {
    fn read(&mut self, input: &mut [f32]) -> io::Result<Option<Duration>> {
        let time = self.began.get_or_insert_with(Instant::now).elapsed();
        input.copy_from_slice(&self.rows[self.next]);
        self.next = (self.next + 1) % self.rows.len();
        Ok((time < self.length).then_some(time))
    }
}
