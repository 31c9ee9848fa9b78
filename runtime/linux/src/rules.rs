//! From an app's settings to the rules of its machine.

use tickwell_bundle::{self as settings, App, Bounds, Dtype};
use tickwell_tick::{Action, Bound, Escalation, Policy, Rules, SPARE_SLOTS};

use crate::Bundle;

pub(crate) type Limits = Vec<Bound<Vec<f32>>>;

/// Up to here, an `f32` holds every integer.
const EXACT_INTEGERS: f32 = (1 << 24) as f32;
/// A pattern of limits is written out to this length, so that checking it vectorises.
const PATTERN_FLOATS: usize = 64;
/// The default ring has as much history as fits a first-level cache, up to [`DEFAULT_HISTORY`] ticks.
const DEFAULT_RING_BYTES: usize = 32 << 10;
const DEFAULT_HISTORY: usize = 64;

pub(crate) fn rules(bundle: &Bundle) -> Rules<Limits> {
    let (app, sizes) = (&bundle.0.app, bundle.0.plan.sizes());
    let policy = Policy {
        action: action(app.fault.action),
        rewind_ticks: app.fault.rewind_ticks as usize,
        escalation: app.fault.escalation.map(|e| Escalation { after: e.after, action: action(e.action) }),
    };
    let fitting = DEFAULT_RING_BYTES / (size_of::<f32>() * sizes.state.max(1));
    let slots = app.tick.ring.map_or(fitting.min(DEFAULT_HISTORY + SPARE_SLOTS), |slots| slots as usize);
    Rules {
        sizes,
        input_bounds: app
            .inputs
            .iter()
            .filter_map(|input| bound(&input.port, input.range.as_ref()))
            .collect(),
        state_bounds: app.state.iter().filter_map(|state| bound(&state.port, state.range.as_ref())).collect(),
        policy,
        history: slots.saturating_sub(SPARE_SLOTS).max(policy.rewind_ticks),
    }
}

/// A row of safe outputs, with NaN for those that are held instead.
pub(crate) fn safe_row(app: &App, len: usize) -> Vec<f32> {
    let actions = [Some(app.fault.action), app.fault.escalation.map(|escalation| escalation.action)];
    let absent = if actions.contains(&Some(settings::Action::Safe)) { 0.0 } else { f32::NAN };
    let mut row = vec![f32::NAN; len];
    for output in &app.outputs {
        for (at, value) in row[output.port.offset..][..output.port.elements()].iter_mut().enumerate() {
            *value = output.safe.as_ref().map_or(absent, |safe| safe.at(at));
        }
    }
    row
}

fn action(action: settings::Action) -> Action {
    match action {
        settings::Action::Hold => Action::Hold,
        settings::Action::Safe => Action::Safe,
        settings::Action::Rewind => Action::Rewind,
        settings::Action::Reset => Action::Reset,
        settings::Action::Stop => Action::Stop,
    }
}

/// The limits that a port's type and range give together, if there is anything to check.
fn bound(port: &settings::Port, range: Option<&Bounds>) -> Option<Bound<Vec<f32>>> {
    let (least, greatest, whole) = match port.dtype {
        Dtype::F32 => range.map(|_| (f32::MIN, f32::MAX, false))?,
        Dtype::Bool => (0.0, 1.0, true),
        _ => (-EXACT_INTEGERS, EXACT_INTEGERS, true),
    };
    let (lows, highs) = range.map_or((1, 1), |range| (range.low.0.len(), range.high.0.len()));
    let pattern =
        if lows.max(highs).is_multiple_of(lows.min(highs)) { lows.max(highs) } else { lows * highs };
    let len = PATTERN_FLOATS.next_multiple_of(pattern).min(port.elements());
    (len > 0).then(|| Bound {
        span: port.offset..port.offset + port.elements(),
        low: (0..len).map(|at| range.map_or(least, |range| range.low.at(at).max(least))).collect(),
        high: (0..len).map(|at| range.map_or(greatest, |range| range.high.at(at).min(greatest))).collect(),
        whole,
    })
}
