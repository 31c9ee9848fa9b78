//! From an app's settings to the rules of its step.

use tickwell_plan::Sizes;
use tickwell_tick::{Action, MOST_TIME_INPUTS, Rules, SPARE_SLOTS, SensorRule, TensorRule, TimeInput};

use tickwell_bundle::devices::Sensor;
use tickwell_bundle::{App, Bounds, Error, Input, Output, Port, Quantity};

/// The rules for each tensor of a row.
pub type Tensors = Vec<TensorRule<Vec<f32>>>;

/// A pattern of limits is written out to this length, so that checking it vectorises.
const PATTERN_FLOATS: usize = 64;
/// The default ring has as much history as fits a first-level cache, up to [`DEFAULT_HISTORY`] ticks.
const DEFAULT_RING_BYTES: usize = 32 << 10;
const DEFAULT_HISTORY: usize = 64;

/// The rules of a task, as [`App::planned`] describes it, whose plan has these `sizes`.
pub fn rules(app: &App, sizes: Sizes) -> Result<Rules<Tensors>, Error> {
    let fitting = DEFAULT_RING_BYTES / (size_of::<f32>() * sizes.state.max(1));
    let slots = app.tick.ring.map_or(fitting.min(DEFAULT_HISTORY + SPARE_SLOTS), |slots| slots as usize);
    // A policy that asks for safe values gets zero from an output that has none.
    let holds = !app.fault.uses(Action::Safe);
    let clock = app.devices.clock_sensor().map(|index| &app.devices.sensors[index]);
    let output = |Output { port, range, safe, .. }: &Output| TensorRule {
        ..tensor(port, range, holds && safe.is_none())
    };
    Ok(Rules {
        sizes,
        inputs: app.inputs.iter().map(|input| tensor(&input.port, &input.range, false)).collect(),
        state: app.state.iter().map(|state| tensor(&state.port, &state.range, state.keep)).collect(),
        outputs: app.outputs.iter().map(output).collect(),
        policy: app.fault,
        history: slots.saturating_sub(SPARE_SLOTS).max(app.fault.rewind_ticks as usize),
        gap: app.devices.clock.gap,
        dt: time_inputs(&app.inputs, Quantity::Dt)?,
        first_dt_ns: clock.map_or(app.tick.period_ns, |sensor| sensor.usual_period_ns(app)).unwrap_or(0),
    })
}

/// The rule for one of its sensors.
pub fn sensor_rule(app: &App, sensor: &Sensor, is_clock: bool) -> Result<SensorRule, Error> {
    let blamed = sensor.measured(app).first().map(|input| input.port.name());
    Ok(SensorRule {
        stale_ns: sensor.stale_ns(app),
        on_stale: sensor.on_stale,
        is_clock,
        input: app.inputs.iter().position(|input| Some(input.port.name()) == blamed).unwrap_or(0),
        ages: time_inputs(sensor.inputs(app), Quantity::Age)?,
    })
}

/// A row of safe outputs, with zero for those that have none.
pub fn safe_row(app: &App, len: usize) -> Result<Vec<f32>, Error> {
    let mut row = vec![0.0; len];
    for (port, safe) in app.outputs.iter().filter_map(|output| Some((&output.port, output.safe.as_ref()?))) {
        (0..port.elements())
            .try_for_each(|at| port.span().set(&mut row, at, safe.at(at).into()))
            .map_err(|unfit| Error::Invalid(format!("`safe` under [output.{}]: {unfit}", port.name)))?;
    }
    Ok(row)
}

fn time_inputs<'a>(
    inputs: impl IntoIterator<Item = &'a Input>,
    quantity: Quantity,
) -> Result<heapless::Vec<TimeInput, MOST_TIME_INPUTS>, Error> {
    let mut found = heapless::Vec::new();
    for Input { port, meaning, .. } in inputs.into_iter().filter(|i| i.meaning.quantity == Some(quantity)) {
        let unit_ns = meaning.effective_unit().map_or(1.0, |unit| unit.si) * 1e9;
        found.push(TimeInput { span: port.span(), unit_ns }).map_err(|_| {
            let message =
                format!("more than {MOST_TIME_INPUTS} inputs take the same time as `{}`", port.name);
            Error::Invalid(message + "; feed several models from one input")
        })?;
    }
    Ok(found)
}

fn tensor(port: &Port, range: &Option<Bounds>, is_kept: bool) -> TensorRule<Vec<f32>> {
    let written_out = |Bounds { low, high }: &Bounds| {
        let (shorter, longer) = (low.0.len().min(high.0.len()), low.0.len().max(high.0.len()));
        let pattern = if longer.is_multiple_of(shorter) { longer } else { longer * shorter };
        let len = PATTERN_FLOATS.next_multiple_of(pattern).min(port.elements()).max(1);
        [low, high].map(|limits| (0..len).map(|at| limits.at(at)).collect())
    };
    TensorRule { span: port.span(), range: range.as_ref().map(written_out), is_kept }
}
