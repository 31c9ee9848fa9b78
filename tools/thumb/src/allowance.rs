//! To be measured.
use tickwell_bundle::App;
use tickwell_plan::{Dtype, Op};
use tickwell_tick::{Rules, SensorRule};

use crate::rules::Tensors;

pub(crate) fn on_doubles(_op: Op) -> u64 {
    20_000
}
pub(crate) fn typed(_op: Op, _dtypes: &[Dtype]) -> u64 {
    500
}
pub(crate) fn step(_app: &App, rules: &Rules<Tensors>, _sensors: &[SensorRule]) -> u64 {
    2000 + 16 * (rules.sizes.input + rules.sizes.state + rules.sizes.output) as u64
}
