//! The keys of an `adapt` stage, with their limits and defaults.

use serde::Deserialize;

use super::adapt::{Adapt, Rule};
use super::site::{Result, Site};
use crate::keys::{Whole, number};
use crate::problem::At;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum RuleName {
    Rls,
    Nlms,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct AdaptKeys {
    pub target: At<String>,
    pub base: Option<At<String>>,
    pub when: Option<At<String>>,
    delay: Option<Whole<0, { 1 << 16 }>>,
    rule: Option<RuleName>,
    forgetting: Option<At<f64>>,
    cautious: Option<At<bool>>,
    rate: Option<At<f64>>,
    ridge: Option<At<f64>>,
    rest: Option<At<f64>>,
    outlier: Option<At<f64>>,
    bias: Option<bool>,
    guarded: Option<bool>,
}

impl AdaptKeys {
    pub(super) fn settle(&self, s: &Site<'_>) -> Result<Adapt> {
        Ok(Adapt {
            rule: self.rule()?,
            ridge: number(&self.ridge, 1e-12..=1e12)?.unwrap_or(0.01) as f32,
            delay: self.delay.as_ref().map_or(0, |delay| delay.value),
            rest: number(&self.rest, 0.0..=1e12)?.map(|rest| rest as f32),
            outlier: number(&self.outlier, 1.5..=1e3)?.map(|outlier| outlier as f32),
            bias: self.bias.unwrap_or(true),
            guarded: self.guarded.unwrap_or(false),
            base: s.source(&self.base),
            when: s.source(&self.when),
        })
    }

    fn rule(&self) -> Result<Rule> {
        if self.rule == Some(RuleName::Nlms) {
            only_for("rls", "forgetting", &self.forgetting)?;
            only_for("rls", "cautious", &self.cautious)?;
            return Ok(Rule::Gradient { rate: number(&self.rate, 1e-6..=1.0)?.unwrap_or(0.1) as f32 });
        }
        only_for("nlms", "rate", &self.rate)?;
        let forgetting = number(&self.forgetting, 0.5..=1.0)?.unwrap_or(0.999) as f32;
        Ok(Rule::LeastSquares { forgetting, cautious: self.cautious.as_ref().is_some_and(|flag| flag.value) })
    }
}

fn only_for<T>(rule: &str, key: &str, value: &Option<At<T>>) -> Result<()> {
    let Some(value) = value else { return Ok(()) };
    Err(value
        .problem(format!("only rule = \"{rule}\" has `{key}`"))
        .help("remove this key, or change the rule"))
}
