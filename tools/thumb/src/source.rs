//! Writes `app.rs`. The step's rules are plain data, so `Debug` prints most of them as the Rust that makes them.

use std::fmt::Debug;

use tickwell_bundle::rules::Tensors;
use tickwell_bundle::{App, Port, Recall};
use tickwell_plan::Isa;
use tickwell_tick::recall::{self, Policy};
use tickwell_tick::{Rules, SensorRule, TensorRule};

use crate::kernels::Generated;

/// How the source starts.
pub(crate) const MARK: &str = "// Written by `tickwell embed`";

/// A slice that lies in flash.
fn slice<T>(items: impl IntoIterator<Item = T>, write: impl FnMut(T) -> String) -> String {
    format!("&[{}]", items.into_iter().map(write).collect::<Vec<_>>().join(", "))
}

/// A value with the variants of an enum in scope.
fn with(variants: &str, value: impl Debug) -> String {
    format!("{{ use {variants}::*; {value:?} }}")
}

fn ports<'a>(ports: impl Iterator<Item = &'a Port>) -> String {
    slice(ports, |port| format!("Port {{ name: {:?}, span: {:?} }}", port.name, port.span()))
}

/// Without the zeros at its end.
fn row(words: &[f32]) -> String {
    let length = words.iter().rposition(|word| word.to_bits() != 0).map_or(0, |last| last + 1);
    slice(&words[..length], |word| format!("{:#x}", word.to_bits()))
}

fn tensors(tensors: &Tensors) -> String {
    slice(tensors, |TensorRule { span, range, is_kept, ramp }| {
        let range =
            range.as_ref().map_or("None".into(), |[low, high]| format!("Some([&{low:?}, &{high:?}])"));
        format!("TensorRule {{ span: {span:?}, range: {range}, is_kept: {is_kept}, ramp: {ramp:?} }}")
    })
}

fn rules(
    Rules { sizes, inputs, state, outputs, policy, history, gap, dt, first_dt_ns, modes }: &Rules<Tensors>,
) -> String {
    let ([inputs, state, outputs], policy, gap) =
        ([inputs, state, outputs].map(tensors), with("Action", policy), with("GapAction", gap));
    format!(
        "Rules {{
            sizes: {sizes:?},
            inputs: {inputs},
            state: {state},
            outputs: {outputs},
            policy: {policy},
            history: {history},
            gap: {gap},
            dt: {dt:?}.into_iter().collect(),
            first_dt_ns: {first_dt_ns},
            modes: {modes:?},
        }}"
    )
}

fn sensor((at, SensorRule { stale_ns, on_stale, is_clock, input, ages }): (usize, &SensorRule)) -> String {
    format!(
        "{at} => Some(SensorRule {{ stale_ns: {stale_ns}, on_stale: OnStale::{on_stale:?}, is_clock: {is_clock}, \
         input: {input}, ages: {ages:?}.into_iter().collect() }}), "
    )
}

/// The stages, and the words that they take.
fn recalls(memories: &[Recall]) -> (String, usize) {
    let mut end = 0;
    let stages = slice(
        memories,
        |&Recall { ref name, layout, top, temperature, threshold, merge, novelty, evict, pin }| {
            let (shape, policy) =
                (layout.shape(), Policy { top, temperature, threshold, merge, novelty, evict, pin });
            let table = end..end + shape.bytes() / 4;
            // A table holds words of 64 bits.
            end = table.end
                + recall::Recall::new(shape, policy, Isa::baseline(), 0).floats().next_multiple_of(2);
            let shape = format!("{{ use {{Metric::*, Precision::*}}; {shape:?} }}");
            format!("RecallStage {{ name: {name:?}, shape: {shape}, policy: {policy:?}, table: {table:?} }}")
        },
    );
    (stages, end)
}

/// The source, and the words of the app's `Memory`.
pub(crate) fn write(
    app: &App,
    plan: &Generated,
    step: &Rules<Tensors>,
    sensors: &[SensorRule],
    [initial, safe]: [&[f32]; 2],
) -> (String, usize) {
    let (recalls, recall_words) = recalls(&app.memories);
    let words = step.floats() + recall_words;
    // In the macro, braces stand for its operands.
    let line = |line: &String| {
        format!(
            "    {},\n",
            format!("{line:?}").replace('{', "{{").replace('}', "}}").replace('<', "{").replace('>', "}")
        )
    };
    let helper = |(at, source)| format!("extern \"C\" fn helper_{at}{source}\n");
    let source = format!(
        r#"{MARK}, for tickwell-embedded {version}. Run that again instead of editing this.

/// The RAM that the app needs, besides its stepper.
pub type Memory = tickwell_embedded::Memory<{words}, {recall_count}>;
/// The app and its state.
pub type Stepper<'a> = tickwell_embedded::Stepper<'a, {recall_count}>;

/// The app.
#[allow(unused_imports, clippy::all)]
pub static APP: tickwell_embedded::App = {{
    use tickwell_embedded::tick::recall::{{Metric, Policy, Shape}};
    use tickwell_embedded::{{Dtype::*, tick::*, *}};

    #[repr(align(4))]
    struct Words([u8; {weight_bytes}]);
    static WEIGHTS: Words = Words(*include_bytes!("weights.bin"));

    App {{
        name: {name:?},
        model_id: {model_id:?},
        period_ns: {period_ns:?},
        budget_ns: {budget_ns:?},
        inputs: {inputs},
        outputs: {outputs},
        state: {state},
        recalls: {recalls},
        sensor: |number| match number {{ {sensors}_ => None }},
        rules: || {rules},
        initial_state: {initial},
        safe_outputs: {safe},
        // SAFETY: the code was made, with these weights, from a plan that was verified for these sizes.
        plan: unsafe {{ Plan::new(run_plan, &WEIGHTS.0, {sizes:?}) }},
    }}
}};

{helpers}
#[unsafe(naked)]
unsafe extern "C" fn run_plan(_: &[*const u8; 6], _: &mut tickwell_embedded::Memories<'_>) -> u32 {{
    core::arch::naked_asm!(
{code}{operands}    )
}}
"#,
        version = env!("CARGO_PKG_VERSION"),
        recall_count = app.memories.len(),
        weight_bytes = plan.weights.len(),
        name = app.name,
        model_id = app.model_id.0,
        period_ns = app.tick.period_ns,
        budget_ns = app.tick.budget_ns.or(app.tick.period_ns),
        inputs = ports(app.inputs.iter().map(|input| &input.port)),
        outputs = ports(app.outputs.iter().map(|output| &output.port)),
        state = ports(app.state.iter().map(|state| &state.port)),
        sensors = sensors.iter().enumerate().map(sensor).collect::<String>(),
        rules = rules(step),
        initial = row(initial),
        safe = row(safe),
        sizes = step.sizes,
        helpers = plan.helpers.iter().enumerate().map(helper).collect::<String>(),
        code = plan.code.lines.iter().map(line).collect::<String>(),
        operands = (0..plan.helpers.len())
            .map(|at| format!("    helper_{at} = sym helper_{at},\n"))
            .collect::<String>(),
    );
    (source, words)
}
