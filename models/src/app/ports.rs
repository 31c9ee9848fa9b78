//! Applies a manifest's `[input]`, `[output]` and `[state]` tables to the compiled ports.

use tickwell_bundle::text::suggest;
use tickwell_bundle::{Bounds, Input, Meaning, Output, Port, Quantity, Scalar, State, Values, layer};

use super::wiring::{Source, Step, Wiring};
use crate::constant::{Constant, Range};
use crate::manifest::{Manifest, PortTable};
use crate::problem::{At, Problem};
use crate::stages::{Fill, Kind, Signal};

/// The ports of each kind, as compiled.
pub(super) struct Ports<'a> {
    pub inputs: &'a [Port],
    pub outputs: &'a [Port],
    pub state: &'a [Port],
}

impl Ports<'_> {
    /// Every table must name a port of its own kind.
    pub fn check_names(&self, manifest: &Manifest) -> Result<(), Problem> {
        let kinds = [
            ("input", "live inputs", self.inputs, &manifest.inputs),
            ("output", "outputs that are not state", self.outputs, &manifest.outputs),
            ("state", "state tensors", self.state, &manifest.state),
        ];
        for (kind, plural, ports, tables) in kinds {
            for name in tables.iter().map(|table| &table.name) {
                let has = |ports: &[Port]| ports.iter().any(|port| port.name == name.value);
                if has(ports) {
                    continue;
                }
                let help = match kinds.iter().find(|other| has(other.2)) {
                    Some((other, ..)) => format!("it belongs under [{other}]"),
                    None => suggest(&name.value, plural, ports.iter().map(|port| port.name.as_str())),
                };
                return Err(name.problem(format!("the app has no {kind} `{}`", name.value)).help(help));
            }
        }
        Ok(())
    }
}

pub(super) fn table<'a>(tables: &'a [PortTable], port: &Port) -> Option<&'a PortTable> {
    tables.iter().find(|table| table.name.value == port.name)
}

pub(super) fn input(manifest: &Manifest, port: &Port) -> Result<Input, Problem> {
    Ok(Input {
        port: port.clone(),
        range: stated_range(&manifest.inputs, port)?,
        meaning: meaning(&manifest.inputs, port, None)?,
    })
}

pub(super) fn output(
    wiring: &Wiring<'_>,
    port: &Port,
    source: Source,
    signal: &Signal,
) -> Result<Output, Problem> {
    let tables = &wiring.manifest.outputs;
    let safe = table(tables, port).and_then(|table| table.safe.as_ref());
    let range = match stated_range(tables, port)? {
        None => clamped_range(wiring, port, source, safe.is_some())?,
        stated => stated,
    };
    let meaning = meaning(tables, port, Some(signal))?;
    let output = Output {
        port: port.clone(),
        safe: safe.map(|safe| safe_values(port, safe)).transpose()?,
        range,
        meaning,
    };
    match (output.safe_outside_range(), safe, &output.safe, &output.range) {
        (Some(at), Some(safe), Some(values), Some(Bounds { low, high })) => {
            let (name, value, low, high) = (&port.name, values.at(at), low.at(at), high.at(at));
            let message =
                format!("element {at} of `{name}` is safe at {value}, outside its range of {low} to {high}");
            Err(safe
                .problem(message)
                .help("give a value inside it, or give the output a `range` that holds both"))
        }
        _ => Ok(output),
    }
}

/// The range of the clamp that `source` is, or that it follows through rate limits.
fn clamped_range(
    wiring: &Wiring<'_>,
    port: &Port,
    mut source: Source,
    has_safe: bool,
) -> Result<Option<Bounds>, Problem> {
    let mut starts_at_zero = false;
    while let Source::Stage(index) = source {
        match &wiring.manifest.stages[index].kind {
            Kind::Clamp { range } => {
                let range = bounds(range, port)?;
                let holds_zero = || (0..port.elements()).all(|at| range.contains(at, 0.0));
                return Ok((!starts_at_zero || holds_zero()).then_some(range));
            }
            // With no safe value to start from, it may have to cross from zero into the range.
            Kind::RateLimit { fill, .. } => starts_at_zero |= !has_safe && *fill != Some(Fill::First),
            _ => break,
        }
        source = wiring.reads[&Step::Stage(index)][0];
    }
    Ok(None)
}

/// What an output's table leaves out comes from its `signal`.
fn meaning(tables: &[PortTable], port: &Port, signal: Option<&Signal>) -> Result<Meaning, Problem> {
    let Some(PortTable { name, meaning, delay, shares_names, .. }) = table(tables, port) else {
        return Ok(Meaning::default());
    };
    let mut meaning = meaning.clone();
    if let Some(signal) = signal.filter(|_| meaning.quantity == Some(Quantity::Audio)) {
        meaning.sample_rate_hz = meaning.sample_rate_hz.or(signal.sample_rate_hz);
        meaning.delay = signal.delay;
    }
    meaning.delay = delay.unwrap_or(meaning.delay);
    if let Some((found, said)) = signal.and_then(|signal| signal.unit.zip(meaning.effective_unit()))
        && found != said
    {
        let problem =
            name.problem(format!("`{}` is computed in {}, not {}", port.name, found.name, said.name));
        return Err(problem.help(format!("say unit = \"{}\", or add a \"convert\" stage", found.name)));
    }
    let named = signal.filter(|signal| signal.binds_names || *shares_names);
    let names = named.and_then(|signal| signal.names.as_ref());
    if let Some(names) = names.filter(|names| names.len() > 1 && names.len() == port.elements()) {
        if let Some(misfit) = names.misfit(&meaning) {
            return Err(Problem {
                help: misfit.help,
                ..name.problem(format!("`{}` {}", port.name, misfit.message))
            });
        } else if meaning.columns.is_empty() {
            meaning.columns = names.to_vec();
        }
    }
    match meaning.misfit(port) {
        Some(why) => Err(name.problem(format!("`{}` {why}", port.name))),
        None => Ok(meaning),
    }
}

pub(super) fn state(manifest: &Manifest, ports: &[Port], fed_by: &[String]) -> Result<Vec<State>, Problem> {
    let mut state = Vec::new();
    for (port, fed_by) in ports.iter().zip(fed_by) {
        let range = stated_range(&manifest.state, port)?;
        state.push(State { port: port.clone(), fed_by: fed_by.clone(), range, keep: false });
    }
    layer::keep_learned(&mut state);
    for State { port, keep, .. } in &mut state {
        *keep = table(&manifest.state, port)
            .and_then(|table| table.keep.as_ref())
            .map_or(*keep, |keep| keep.value);
    }
    Ok(state)
}

fn stated_range(tables: &[PortTable], port: &Port) -> Result<Option<Bounds>, Problem> {
    table(tables, port).and_then(|table| table.range.as_ref()).map(|range| bounds(range, port)).transpose()
}

fn bounds(Range { low, high }: &Range, port: &Port) -> Result<Bounds, Problem> {
    // Bounds are 32-bit floats. Those of an integer port round outwards, so that they refuse nothing within them.
    let side = |side: &At<Constant>, outwards: fn(f32) -> f32| {
        let bound = |value: f64| {
            let near = value as f32;
            let is_inside = (f64::from(near) - value) * f64::from(outwards(0.0)) < 0.0;
            if is_inside && !port.dtype.is_float() { outwards(near) } else { near }.clamp(f32::MIN, f32::MAX)
        };
        let values = side.tile(&port.name, &port.shape)?.into_iter();
        Ok::<_, Problem>(Values(values.map(bound).collect()))
    };
    let bounds = Bounds { low: side(low, f32::next_down)?, high: side(high, f32::next_up)? };
    for index in 0..bounds.low.0.len().max(bounds.high.0.len()) {
        let (least, most) = (bounds.low.at(index), bounds.high.at(index));
        if least > most {
            let problem =
                low.problem(format!("the range of `{}` is empty: {least} is above {most}", port.name));
            return Err(problem.help("write it as [low, high]"));
        }
    }
    Ok(bounds)
}

/// Safe values are 32-bit floats, so an integer port's must be exact as one.
pub(super) fn safe_values(port: &Port, safe: &At<Constant>) -> Result<Values, Problem> {
    let convert = |value: Scalar| match Scalar::from(value.to_f32()) == value {
        true => Ok(value.to_f32()),
        false => {
            Err(safe.problem(format!("{value} is not exact as a 32-bit float, which a safe value must be")))
        }
    };
    safe.held(&port.name, port.dtype, &port.shape)?
        .into_iter()
        .map(convert)
        .collect::<Result<_, _>>()
        .map(Values)
}
