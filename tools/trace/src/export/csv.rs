//! A row for each tick. A cell that holds a user's name starts with a word of ours, so none is a formula.

use std::io::{self, Write};

use tickwell_log::trace::{Span, Tick, Trace};

use crate::cause::Judge;

const COLUMNS: &str = "tick,sensor_ns,release_ns,wake_ns,step_ns,latency_ns,sensor_to_output_ns,sensor_late_ns,\
                       waited_ns,page_faults,missed,rejected,cause";

fn quoted(text: String) -> String {
    if text.contains([',', '"', '\n', '\r', ';', '\t']) {
        format!("\"{}\"", text.replace('"', "\"\""))
    } else {
        text
    }
}

pub fn write_head(trace: &Trace, has_modes: bool, out: &mut dyn Write) -> io::Result<()> {
    let name = |(index, Span { stage, kernel, nodes }): (usize, &Span)| match kernel {
        Some(kernel) => format!("span{index}_ns:{stage}:{}", nodes.first().unwrap_or(kernel)),
        None => format!("span{index}_ns:{stage}"),
    };
    let spans: Vec<_> = trace.header.spans.iter().enumerate().map(name).map(quoted).collect();
    writeln!(out, "{COLUMNS},{}{}", spans.join(","), if has_modes { ",mode" } else { "" })
}

/// `mode` is the one in which the tick began, if the trace has modes.
pub fn write_row(
    trace: &Trace,
    judge: &Judge<'_>,
    tick: &Tick,
    mode: Option<&str>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let Tick { number, sensor_ns, wake_ns, sensor_late_ns, .. } = tick;
    let release_ns = trace.since_start(tick.release_ns);
    write!(out, "{number},{sensor_ns},{release_ns},{wake_ns},{},{},", tick.step_ns(), tick.latency_ns())?;
    tick.sensor_to_output_ns().map_or(Ok(()), |ns| write!(out, "{ns}"))?;
    match tick.has_evidence {
        true => write!(out, ",{sensor_late_ns},{},{},", tick.waited_ns, tick.page_faults)?,
        false => write!(out, ",{sensor_late_ns},,,")?,
    }
    let missed = u8::from(tick.missed(trace.header.budget_ns));
    let cause = if judge.is_late(tick) { judge.verdict(tick).cause.key() } else { "" };
    write!(out, "{missed},{},{cause}", tick.rejected_for().unwrap_or_default())?;
    tick.spans_ns.iter().try_for_each(|ns| write!(out, ",{ns}"))?;
    mode.map_or(Ok(()), |mode| write!(out, ",{mode}"))?;
    writeln!(out)
}
