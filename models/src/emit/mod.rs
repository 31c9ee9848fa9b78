//! From the graph to a plan: layouts, places in one arena, kernel calls and packed weights.

mod arena;
mod axis_order;
mod calls;
mod job;
mod layout;
mod operands;
mod placement;
mod schedule;
mod weights;

use tickwell_bundle::KernelInfo;
use tickwell_plan::format::Header;
use tickwell_plan::{LANES, Plan, Precision, Sizes, VERSION};

use self::{calls::Emitter, layout::Layouts};
use crate::graph::{Graph, Refusal, Result};

/// What to do beyond the plainest correct plan, which the default gives and tests compare with.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Choices {
    pub choose_layouts: bool,
    pub place_producers: bool,
    pub reuse_memory: bool,
    pub precision: Precision,
}

impl Choices {
    pub fn best(precision: Precision) -> Self {
        Self { choose_layouts: true, place_producers: true, reuse_memory: true, precision }
    }
}

/// The words of a verified plan, and a line about each of its calls. `sizes.scratch` is not read.
pub(crate) fn emit(graph: &Graph, sizes: Sizes, choices: Choices) -> Result<(Vec<u32>, Vec<KernelInfo>)> {
    let mut layouts = Layouts::row_major(graph);
    if choices.choose_layouts {
        axis_order::choose(&mut layouts);
    }
    if choices.place_producers {
        placement::run(&mut layouts);
    }
    let (homes, scratch) = arena::plan(&layouts, choices.reuse_memory)?;
    let mut emitter = Emitter::new(&layouts, homes, choices.precision);
    for &id in &layouts.order {
        layouts.jobs_of(id).try_for_each(|job| emitter.emit(job))?;
    }
    let (code, weights, kernels) = emitter.finish();
    let weights_at = (size_of::<Header>() / 4 + code.len()).next_multiple_of(LANES);
    let word = |length: usize| u32::try_from(length).unwrap_or(u32::MAX);
    let [input, output, state, scratch] = [sizes.input, sizes.output, sizes.state, scratch].map(word);
    let header = Header {
        version: VERSION,
        input,
        output,
        state,
        scratch,
        code: word(code.len()),
        weights_at: word(weights_at),
    };
    let mut words = [bytemuck::cast_slice(&[header]), code.as_slice()].concat();
    words.resize(weights_at, 0);
    words.extend(weights);
    Plan::verify(words.as_slice()).map_err(|why| Refusal(format!("its plan failed verification: {why}")))?;
    Ok((words, kernels))
}
