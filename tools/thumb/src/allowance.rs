//! The most instructions that the Rust in a tick takes: the step around the plan, and the rare functions in it.
//!
//! Their loops run over tensors, words, sensors and a memory's slots, whose numbers are known here. An allowance counts
//! every loop that any path can enter, to its end, at the cost of its slowest turn. Those costs are the compiler's
//! doing: they were measured at `opt-level = 3` with fat LTO, and rounded up. `tests/thumb` holds each to its figure.

use tickwell_bundle::rules::Tensors;
use tickwell_bundle::{App, Recall};
use tickwell_plan::{Dtype, LANES, Op, Precision};
use tickwell_tick::{Action, GapAction, Rules, SensorRule, TensorRule};

/// All of a step that is in no loop, with a rejection.
const STEP: usize = 1000;
/// For each tensor, in all the loops that check it.
const TENSOR: usize = 45;
/// For each word: seeing that it is finite, flushing it too, searching for one that is not, and copying it.
const SCAN: usize = 5;
const FLUSH: usize = 9;
const SEARCH: usize = 6;
const COPY: usize = 5;
/// For each tensor that is copied, or has its range checked.
const CALL: usize = 90;
/// For each float whose range is checked.
const RANGE: usize = 20;
/// For each element that is read or written as a number of any type, or compared as one.
const SCALAR: usize = 200;
const SENSOR: usize = 100;
/// For each `dt` or `age`, which is divided in software.
const TIME_INPUT: usize = 600;
/// All of a life cycle that is in no loop.
const LIFE_CYCLE: usize = 1200;

/// Of everything in `Stepper::step` but the plan's code.
pub(crate) fn step(app: &App, rules: &Rules<Tensors>, sensors: &[SensorRule]) -> u64 {
    let (rows, sizes) = ([&rules.inputs, &rules.state, &rules.outputs], rules.sizes);
    let tensors = || rows.into_iter().flatten();
    // Rows of floats are scanned whole, and the first that fails is searched. Otherwise every tensor is searched.
    let searches = rows.map(|row| row.iter().map(search).sum::<usize>()).into_iter();
    let is_all_f32 = tensors().all(|tensor| tensor.span.dtype == Dtype::F32);
    let validity = FLUSH * sizes.state
        + if is_all_f32 {
            SCAN * (sizes.input + sizes.output) + searches.max().unwrap_or(0)
        } else {
            searches.sum::<usize>() + CALL * rules.state.len()
        };
    // The state starts again from rest, and may do so for a gap before that and for a fault after it. The safe
    // values are copied at rest and at a fault.
    let restarts = 1 + usize::from(rules.gap.is_some_and(|gap| gap.action == GapAction::Reset));
    let reset = if rules.policy.uses(Action::Reset) { CALL + COPY * sizes.state } else { 0 };
    let copies = restarts * rules.state.iter().map(copy).sum::<usize>()
        + reset
        + 2 * rules.outputs.iter().map(copy).sum::<usize>();
    let times = rules.dt.iter().chain(sensors.iter().flat_map(|sensor| &sensor.ages));
    let time = SENSOR * sensors.len()
        + times.map(|input| TIME_INPUT * if input.span.dtype == Dtype::F32 { 1 } else { 2 }).sum::<usize>();
    let commands = rules.outputs.iter().filter(|output| output.ramp.is_some());
    let ramps: usize = commands.map(|output| 2 * copy(output) + 2 * SCALAR * output.span.elements).sum();
    let life_cycle = rules.modes.map_or(0, |modes| LIFE_CYCLE + RANGE * usize::from(modes.guards) + ramps);
    let checks = validity + tensors().map(|tensor| TENSOR + range(tensor)).sum::<usize>();
    (STEP + checks + copies + time + life_cycle + app.memories.iter().map(recall).sum::<usize>()) as u64
}

fn search(TensorRule { span, .. }: &TensorRule<Vec<f32>>) -> usize {
    span.elements
        * match span.dtype {
            Dtype::F32 | Dtype::F16 | Dtype::Bool => SEARCH,
            Dtype::F64 => SCALAR,
            Dtype::U8 | Dtype::I8 | Dtype::I32 | Dtype::I64 => 0,
        }
}

fn range(TensorRule { span, range, .. }: &TensorRule<Vec<f32>>) -> usize {
    range
        .as_ref()
        .map_or(0, |_| CALL + span.elements * if span.dtype == Dtype::F32 { RANGE } else { 4 * SCALAR })
}

fn copy(tensor: &TensorRule<Vec<f32>>) -> usize {
    CALL + COPY * tensor.span.words().len()
}

/// A search of a full memory, and a lesson that looks at every entry for its name and for one to evict.
fn recall(&Recall { layout, top, .. }: &Recall) -> usize {
    let (slots, key, value) = (layout.capacity.next_multiple_of(64), layout.key_len, layout.value_len);
    // For each element of a key: in comparing it, and in scoring a match again in doubles.
    let (compare, score) = match layout.precision {
        Precision::F32 => (24, 0),
        Precision::F16 => (48, 0),
        Precision::Int8 => (8, 400),
    };
    let search = slots * (150 + compare * key.next_multiple_of(LANES))
        + top * (2500 + slots / 4 + score * key + 10 * value);
    let lesson = 450 * layout.capacity + 20 * value;
    4000 + 1200 * key + search + lesson
}

/// Of a function that the `libm` crate computes in doubles, at its slowest argument.
pub(crate) fn on_doubles(op: Op) -> u64 {
    match op {
        Op::Sin | Op::Cos | Op::Tan => 30_000,
        Op::Pow | Op::Power | Op::Erf | Op::Gelu | Op::Softplus => 15_000,
        Op::Add | Op::Sub | Op::Mul | Op::Div | Op::Sqrt | Op::Square | Op::Abs => 300,
        _ if op.only_picks() => 300,
        _ => 8000,
    }
}

/// Of one element of a cast, or of arithmetic on integers or doubles. The first type is the result's.
pub(crate) fn typed(op: Op, dtypes: &[Dtype]) -> u64 {
    let is_cast = op == Op::Identity;
    let conversions = if dtypes.iter().any(|dtype| dtype.is_float()) { 300 } else { 30 };
    conversions
        + match op {
            _ if is_cast => 0,
            _ if dtypes[0] == Dtype::F64 => on_doubles(op),
            Op::Div | Op::Fmod => 500,
            Op::Pow => 2000,
            _ => 20,
        }
}
