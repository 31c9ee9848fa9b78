//! What follows from an app's audio ports: its rate, and that they all keep the same time.

use tickwell_bundle::{App, Meaning, Port, Quantity, text};

use crate::manifest::Manifest;
use crate::problem::Problem;

/// An audio port's share of one tick.
struct Block<'a> {
    name: &'a str,
    samples: u64,
    rate_hz: u64,
}

impl<'a> Block<'a> {
    fn of(port: &'a Port, meaning: &Meaning) -> Option<Self> {
        let rate_hz = meaning.sample_rate_hz.filter(|_| meaning.quantity == Some(Quantity::Audio))?.into();
        Some(Self { name: &port.name, samples: port.elements() as u64, rate_hz })
    }
}

/// The time that one tick's samples last, if the app takes audio.
///
/// A port that lasts otherwise, as after a wrong `hop`, would drift from the rest, and is refused.
pub(super) fn period_ns(manifest: &Manifest, app: &App) -> Result<Option<u64>, Problem> {
    let mut inputs = app.inputs.iter().filter_map(|input| Block::of(&input.port, &input.meaning));
    let Some(first) = inputs.next() else { return Ok(None) };
    let outputs = app.outputs.iter().filter_map(|output| Block::of(&output.port, &output.meaning));
    let others = inputs.map(|block| (block, &manifest.inputs));
    let mut others = others.chain(outputs.map(|block| (block, &manifest.outputs)));
    let Some((odd, tables)) =
        others.find(|(block, _)| block.samples * first.rate_hz != first.samples * block.rate_hz)
    else {
        return Ok(text::period_ns(first.rate_hz as f64 / first.samples as f64).ok());
    };
    let [odd_text, first_text] = [&odd, &first]
        .map(|Block { name, samples, rate_hz }| format!("`{name}` has {samples} samples at {rate_hz} Hz"));
    let table = tables.iter().find(|table| table.name.value == odd.name);
    let problem = Problem {
        span: table.and_then(|table| table.name.span.clone()),
        ..Problem::new(format!("in one tick {odd_text}, and {first_text}"))
    };
    Err(problem.help("they must last equally long; check each `hop`, `shape` and `sample_rate_hz`"))
}
