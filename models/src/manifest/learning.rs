//! The keys of the stages that learn, as docs/memory.md gives them.

use tickwell_bundle::{Metric, RECALL_VERSION, RecallLayout, limits};

use super::PRECISIONS;
use super::stages::{Keys, number};
use super::table::{Item, optional};
use crate::problem::Problem;
use crate::stages::{Adapt, Kind, Recall, Rule};

type Result<T> = std::result::Result<T, Problem>;

/// Keys that change how a stage learns or answers, and not what its stored state means.
pub(super) const TUNING: [&str; 12] = [
    "forgetting",
    "ridge",
    "rate",
    "rest",
    "cautious",
    "top",
    "temperature",
    "threshold",
    "merge",
    "novelty",
    "evict",
    "pin",
];

impl Keys<'_> {
    /// Makes the signal that `item` names a source of the stage, and says which.
    fn source(&mut self, item: &Option<Item<'_>>) -> Result<Option<usize>> {
        optional(item, |item| {
            self.from.push(item.name()?);
            Ok(self.from.len() - 1)
        })
    }
}

fn within(item: &Option<Item<'_>>, low: f64, high: f64) -> Result<Option<f32>> {
    optional(item, |item| Ok(number(item, low..=high)? as f32))
}

pub(super) fn adapt(keys: &mut Keys<'_>) -> Result<Kind> {
    let [target, base, when, delay, rule, forgetting, cautious, rate, ridge, rest, outlier, bias] = keys
        .take([
            "target",
            "base",
            "when",
            "delay",
            "rule",
            "forgetting",
            "cautious",
            "rate",
            "ridge",
            "rest",
            "outlier",
            "bias",
        ])?;
    let target = keys.required(target, "target = \"SIGNAL\"")?;
    keys.source(&Some(target))?;
    let is_rls = optional(&rule, |rule| rule.choice(&[("rls", true), ("nlms", false)]))?.unwrap_or(true);
    let (stray, owner) =
        if is_rls { (rate.as_ref(), "nlms") } else { (forgetting.as_ref().or(cautious.as_ref()), "rls") };
    if let Some(Item { key, .. }) = stray {
        let problem = key.problem(format!("only rule = \"{owner}\" has `{}`", key.value));
        return Err(problem.help("remove this key, or change the rule"));
    }
    let rule = match is_rls {
        true => Rule::LeastSquares {
            forgetting: within(&forgetting, 0.5, 1.0)?.unwrap_or(0.999),
            cautious: optional(&cautious, Item::flag)?.unwrap_or(false),
        },
        false => Rule::Gradient { rate: within(&rate, 1e-6, 1.0)?.unwrap_or(0.1) },
    };
    Ok(Kind::Adapt(Box::new(Adapt {
        rule,
        ridge: within(&ridge, 1e-12, 1e12)?.unwrap_or(0.01),
        delay: optional(&delay, |delay| delay.integer(0..=1 << 16))?.unwrap_or(0),
        rest: within(&rest, 0.0, 1e12)?,
        outlier: within(&outlier, 1.5, 1e3)?,
        bias: optional(&bias, Item::flag)?.unwrap_or(true),
        base: keys.source(&base)?,
        when: keys.source(&when)?,
    })))
}

pub(super) fn recall(keys: &mut Keys<'_>) -> Result<Kind> {
    #[rustfmt::skip]
    let [capacity, value, label, teach, metric, precision, top, temperature, threshold, merge, novelty, evict, pin] =
        keys.take([
            "capacity", "value", "label", "teach", "metric", "precision", "top", "temperature", "threshold",
            "merge", "novelty", "evict", "pin",
        ])?;
    let metrics = [("cosine", Metric::Cosine), ("l2", Metric::L2)];
    let metric = optional(&metric, |metric| metric.choice(&metrics))?.unwrap_or(Metric::Cosine);
    let score =
        |item| if metric == Metric::Cosine { within(item, -1.0, 1.0) } else { within(item, 0.0, 1e18) };
    let layout = RecallLayout {
        version: RECALL_VERSION,
        capacity: keys.required(capacity, "capacity = 1024")?.integer(limits::RECALL_CAPACITY)?,
        key_len: 0,
        value_len: 0,
        precision: optional(&precision, |item| item.choice(&PRECISIONS))?.unwrap_or_default(),
        metric,
    };
    let settings = tickwell_bundle::Recall {
        name: keys.stage.value.clone(),
        layout,
        top: optional(&top, |top| top.integer(limits::RECALL_TOP))?.unwrap_or(1),
        temperature: within(&temperature, 1e-12, 1e12)?.unwrap_or(0.1),
        threshold: score(&threshold)?,
        merge: score(&merge)?,
        novelty: score(&novelty)?,
        evict: optional(&evict, Item::flag)?.unwrap_or(true),
        pin: optional(&pin, Item::flag)?.unwrap_or(false),
    };
    if let Some((near, far)) = settings.merge.zip(settings.novelty)
        && let Some(item) = merge.filter(|_| if metric == Metric::Cosine { near < far } else { near > far })
    {
        let problem =
            item.problem("a key could be both new to the memory and the same as one of its entries");
        return Err(problem.help("make `merge` at least as close a match as `novelty`"));
    }
    let (value, label, teach) = (keys.source(&value)?, keys.source(&label)?, keys.source(&teach)?);
    Ok(Kind::Recall(Box::new(Recall { settings, value, label, teach })))
}
