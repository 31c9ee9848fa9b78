//! What `tickwell embed` says about an app. All of it lies in flash.

use tickwell_plan::format::Region;
use tickwell_plan::{Fault, Frame, SLACK, Sizes, Span};
use tickwell_tick::{Rules, SensorRule, TensorRule};

use crate::memories::{Memories, RecallStage};

/// The rules for each tensor of a row.
pub type Tensors = &'static [TensorRule<&'static [f32]>];

/// An app, compiled for Cortex-M.
#[derive(Debug)]
pub struct App {
    /// What people call it.
    pub name: &'static str,
    /// Which model its state belongs to. Keep it with any state that you save.
    pub model_id: [u8; 32],
    /// The time between ticks, if it has a rate.
    pub period_ns: Option<u64>,
    /// The time that a tick may take: its budget, or else its period.
    pub budget_ns: Option<u64>,
    /// What each tick takes.
    pub inputs: &'static [Port],
    /// What each tick gives.
    pub outputs: &'static [Port],
    /// What outlives a tick.
    pub state: &'static [Port],
    /// Its `recall` stages.
    pub recalls: &'static [RecallStage],
    /// The rule for the manifest's sensor of this number, to give to [`tickwell_tick::Machine::watch`].
    pub sensor: fn(usize) -> Option<SensorRule>,
    /// What its step checks, and how that answers faults and gaps.
    pub rules: fn() -> Rules<Tensors>,
    /// The bits of the row of state at a cold start, without the zeros at its end.
    pub initial_state: &'static [u32],
    /// The bits of the row of safe outputs, likewise.
    pub safe_outputs: &'static [u32],
    /// Its code and weights.
    pub plan: Plan,
}

/// A tensor of an app.
#[derive(Clone, Copy, Debug)]
pub struct Port {
    /// The model's name for it.
    pub name: &'static str,
    /// Its type and its place in a row.
    pub span: Span,
}

impl App {
    /// Where the input of this name lies.
    pub fn input(&self, name: &str) -> Option<Span> {
        self.inputs.iter().find(|port| port.name == name).map(|port| port.span)
    }

    /// Where the output of this name lies.
    pub fn output(&self, name: &str) -> Option<Span> {
        self.outputs.iter().find(|port| port.name == name).map(|port| port.span)
    }
}

/// Takes the start of each [`Region`]. Gives 0, or 1 if its arithmetic failed, or 2 if a memory gave no answer.
type Code = unsafe extern "C" fn(&[*const u8; Region::ALL.len()], &mut Memories<'_>) -> u32;

/// A plan that has been turned into code.
#[derive(Debug)]
pub struct Plan {
    code: Code,
    weights: &'static [u8],
    sizes: Sizes,
}

impl Plan {
    /// Generated source calls this.
    ///
    /// # Safety
    /// `code` stays within `weights`, and within regions of these `sizes` and their slack. The weights start on a word.
    pub const unsafe fn new(code: Code, weights: &'static [u8], sizes: Sizes) -> Self {
        Self { code, weights, sizes }
    }

    /// The calls have lost their numbers, so a fault names none.
    #[inline]
    pub(crate) fn run(&self, frame: Frame<'_>, memories: &mut Memories<'_>) -> Result<(), Fault> {
        let (Frame { input, state, next_state, output, scratch, .. }, sizes) = (frame, self.sizes);
        let fits = |region: &[f32], size: usize| region.len() >= size + SLACK;
        if !(fits(input, sizes.input)
            && fits(state, sizes.state)
            && fits(next_state, sizes.state)
            && fits(output, sizes.output)
            && fits(scratch, sizes.scratch))
        {
            return Err(Fault::ShortBuffer);
        }
        let mut regions = [self.weights.as_ptr(); Region::ALL.len()];
        regions[Region::Input as usize] = input.as_ptr().cast();
        regions[Region::State as usize] = state.as_ptr().cast();
        regions[Region::NextState as usize] = next_state.as_mut_ptr().cast();
        regions[Region::Output as usize] = output.as_mut_ptr().cast();
        regions[Region::Scratch as usize] = scratch.as_mut_ptr().cast();
        // SAFETY: the regions are as long as `new` was promised that they need to be.
        match unsafe { (self.code)(&regions, memories) } {
            0 => Ok(()),
            1 => Err(Fault::IntegerOverflow { kernel: 0 }),
            _ => Err(Fault::Unanswered { kernel: 0 }),
        }
    }
}
