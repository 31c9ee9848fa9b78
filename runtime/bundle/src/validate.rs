//! Checks a description against its plan and the limits.
//!
//! A bundle may come from anywhere, so nothing here trusts it: arithmetic is checked, and no loop
//! runs over a length before that length has been bounded.

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};

use tickwell_plan::{SLACK, Sizes};

use crate::{Action, App, Bounds, Port, Values, limits};

/// What a region may hold for each port besides its elements, so that only shapes can make it large.
const PADDING_WORDS: usize = 1024;

type Checked<T = ()> = Result<T, String>;

/// There are `sizes` and an initial state for each task.
pub(crate) fn app(app: &App, sizes: &[Sizes], initial_states: &[Vec<f32>]) -> Checked {
    name("the app", &app.name)?;
    crate::task::check(app)?;
    crate::recall::check(&app.memories)?;
    for (index, (&sizes, initial_state)) in sizes.iter().zip(initial_states).enumerate() {
        task(&app.planned(index), sizes, initial_state).map_err(|why| match app.other_task(index) {
            Some(task) => format!("task `{}`: {why}", task.name),
            None => why,
        })?;
    }
    let inputs: Vec<_> = app.inputs.iter().map(|input| &input.port).collect();
    for (kind, ports) in [("input", inputs), ("state", app.state.iter().map(|state| &state.port).collect())] {
        region(kind, ports.iter().copied(), ports.iter().map(|port| port.words().end).max().unwrap_or(0))?;
    }
    crate::devices::Devices::check(app).map_err(|misfit| misfit.message)
}

fn task(app: &App, sizes: Sizes, initial_state: &[f32]) -> Checked {
    settings(app)?;
    arena(app, sizes)?;
    let (mode, checks) = app.modes.as_ref().map(|modes| (&modes.input, &modes.checks)).unzip();
    region("input", app.inputs.iter().map(|input| &input.port).chain(mode), sizes.input)?;
    region("output", app.outputs.iter().map(|output| &output.port).chain(checks), sizes.output)?;
    app.modes.iter().try_for_each(|modes| modes.check(app))?;
    let state = region("state", app.state.iter().map(|state| &state.port), sizes.state)?;
    let inputs = app.inputs.iter().map(|input| (&input.port, &input.range));
    for (port, range) in inputs.chain(app.state.iter().map(|state| (&state.port, &state.range))) {
        range.iter().try_for_each(|range| bounds(port, range))?;
    }
    for output in &app.outputs {
        output.safe.iter().try_for_each(|safe| values(&output.port, safe))?;
        for &value in output.safe.iter().flat_map(|safe| &safe.0) {
            let fits = output.port.dtype.fit(value.into());
            fits.map_err(|unfit| {
                format!("the safe value of `{}` does not fit it: {unfit}", output.port.name)
            })?;
        }
        output.range.iter().try_for_each(|range| bounds(&output.port, range))?;
        if output.safe_outside_range().is_some() {
            return Err(format!("the safe value of `{}` is outside its range", output.port.name));
        }
    }
    let meanings = app.inputs.iter().map(|input| (&input.port, &input.meaning));
    for (port, meaning) in meanings.chain(app.outputs.iter().map(|output| (&output.port, &output.meaning))) {
        if let Some(why) = meaning.misfit(port) {
            return Err(format!("`{}` {why}", port.name));
        }
    }
    history(app.fault.rewind_ticks, &state)?;
    initial(app, initial_state, &state, sizes.state)
}

fn name(of: &str, name: &str) -> Checked {
    if name.is_empty() || name.len() > limits::NAME_BYTES {
        return Err(format!("the name of {of} must have 1 to {} bytes", limits::NAME_BYTES));
    }
    Ok(())
}

fn settings(app: &App) -> Checked {
    let (tick, fault, store) = (app.tick, app.fault, app.store);
    let rewinds =
        fault.action == Action::Rewind || fault.escalation.is_some_and(|e| e.action == Action::Rewind);
    let rewind_ticks = u64::from(fault.rewind_ticks);
    let table: [(&str, Option<u64>, RangeInclusive<u64>); 13] = [
        ("period_ns", tick.period_ns, limits::PERIOD_NS),
        ("budget_ns", tick.budget_ns, limits::BUDGET_NS),
        ("spin_ns", tick.spin_ns, limits::SPIN_NS),
        ("cpu", tick.cpu.map(u64::from), limits::CPU),
        ("cores", tick.cores.map(u64::from), limits::CORES),
        ("priority", tick.priority.map(u64::from), limits::PRIORITY),
        ("rewind_ticks", Some(rewind_ticks), if rewinds { limits::REWIND_TICKS } else { 0..=0 }),
        ("ring", tick.ring.map(u64::from), rewind_ticks + 2..=*limits::RING.end()),
        ("escalation", fault.escalation.map(|e| e.after.into()), limits::ESCALATE_AFTER),
        ("interval_ns", store.interval_ns, limits::INTERVAL_NS),
        ("bytes_per_day", store.bytes_per_day, limits::BYTES_PER_DAY),
        ("generations", store.generations.map(u64::from), limits::GENERATIONS),
        ("snapshots", store.snapshots.map(u64::from), limits::SNAPSHOTS),
    ];
    for (key, value, allowed) in table {
        if let Some(value) = value.filter(|value| !allowed.contains(value)) {
            return Err(format!(
                "{key} is {value}, and must be from {} to {}",
                allowed.start(),
                allowed.end()
            ));
        }
    }
    Ok(())
}

fn arena(app: &App, sizes: Sizes) -> Checked {
    for (kind, floats) in [("inputs", sizes.input), ("outputs", sizes.output)] {
        if floats > limits::ROW_BYTES / 4 {
            let limit = limits::ROW_BYTES;
            return Err(format!("its {kind} take over {limit} bytes a tick, the limit; use smaller shapes"));
        }
    }
    let slots = app.tick.ring.map_or(u128::from(app.fault.rewind_ticks) + 2, u128::from);
    let bytes = |floats: usize| (floats as u128 + SLACK as u128) * 4;
    // A slot holds the output of its tick beside the state, for rewinding.
    let slot = bytes(sizes.state) + bytes(sizes.output);
    let total = bytes(sizes.input) + bytes(sizes.scratch) + slots * slot;
    if total > u128::from(limits::ARENA_BYTES) {
        return Err(format!(
            "with a ring of {slots} slots it needs {total} bytes of memory, over the limit of {}; \
             use a shorter ring or smaller shapes",
            limits::ARENA_BYTES
        ));
    }
    Ok(())
}

fn history(rewind_ticks: u32, state: &[Range<usize>]) -> Checked {
    let bytes = 4 * state.iter().map(Range::len).sum::<usize>();
    match limits::HISTORY_BYTES.checked_div(bytes) {
        Some(most) if rewind_ticks as usize > most => {
            Err(format!("with {bytes} bytes of state, `rewind_ticks` can be at most {most}"))
        }
        _ => Ok(()),
    }
}

/// Returns the places of the ports, in rising order.
fn region<'a>(
    kind: &str,
    ports: impl Iterator<Item = &'a Port>,
    length: usize,
) -> Checked<Vec<Range<usize>>> {
    let mut names = BTreeSet::new();
    let mut places = Vec::new();
    for port in ports {
        name("a tensor", &port.name)?;
        let fault = |what: &str| format!("{kind} `{}` {what}", port.name);
        if !names.insert(&port.name) {
            return Err(fault("is listed twice"));
        }
        if port.shape.len() > limits::RANK {
            return Err(fault(&format!("has more than {} dimensions", limits::RANK)));
        }
        if port.shape.contains(&0) {
            return Err(fault("has no elements"));
        }
        if port.words().end > length {
            return Err(fault("lies outside the plan's memory"));
        }
        if port.offset % port.dtype.words(1) != 0 {
            return Err(fault("is not aligned for its type"));
        }
        places.push(port.words());
    }
    places.sort_by_key(|place| place.start);
    if places.windows(2).any(|pair| pair[0].end > pair[1].start) {
        return Err(format!("two {kind} tensors overlap"));
    }
    let padding = length - places.iter().map(Range::len).sum::<usize>();
    if padding > PADDING_WORDS * (places.len() + 1) {
        return Err(format!("its {kind} tensors do not account for the plan's memory"));
    }
    Ok(places)
}

fn values(port: &Port, Values(values): &Values) -> Checked {
    if !port.elements().is_multiple_of(values.len()) || values.iter().any(|value| !value.is_finite()) {
        return Err(format!("the values given for `{}` do not fit it", port.name));
    }
    Ok(())
}

fn bounds(port: &Port, Bounds { low, high }: &Bounds) -> Checked {
    values(port, low)?;
    values(port, high)?;
    // When one length divides the other, the longer list meets every pairing there is.
    let longer = low.0.len().max(high.0.len());
    let nested = longer.is_multiple_of(low.0.len().min(high.0.len()));
    if !nested || (0..longer).any(|index| low.at(index) > high.at(index)) {
        return Err(format!("the range of `{}` is empty", port.name));
    }
    Ok(())
}

fn initial(app: &App, values: &[f32], places: &[Range<usize>], length: usize) -> Checked {
    if values.is_empty() {
        return Ok(());
    }
    if values.len() != length
        || app.state.iter().any(|state| state.port.span().first_invalid(values).is_some())
    {
        return Err("its initial state does not fit the plan, or is not finite".into());
    }
    let starts = places.iter().map(|place| place.start).chain([length]);
    let mut gaps = [0].into_iter().chain(places.iter().map(|place| place.end)).zip(starts);
    if gaps.any(|(from, to)| values[from..to].iter().any(|value| value.to_bits() != 0)) {
        return Err("its initial state has values outside its tensors".into());
    }
    Ok(())
}
