//! The manifest's `[tick]`, `[fault]` and `[store]` tables.

use tickwell_bundle::{Action, Escalation, FaultPolicy, StoreSettings, TickSettings, limits, text};

use super::table::{Item, optional};
use crate::problem::Problem;

const ACTIONS: [(&str, Action); 5] = [
    ("hold", Action::Hold),
    ("safe", Action::Safe),
    ("rewind", Action::Rewind),
    ("reset", Action::Reset),
    ("stop", Action::Stop),
];

pub(super) fn tick(table: &Item<'_>, fault: &FaultPolicy) -> Result<TickSettings, Problem> {
    let [rate_hz, period, budget, spin, cpu, priority, ring] =
        table.table()?.keys(["rate_hz", "period", "budget", "spin", "cpu", "priority", "ring"])?;
    if let (Some(_), Some(period)) = (&rate_hz, &period) {
        return Err(period
            .key
            .problem("`rate_hz` and `period` say the same thing")
            .help("keep one of the two"));
    }
    let from_rate =
        optional(&rate_hz, |item| text::period_ns(item.number()?).map_err(|why| item.problem(why)))?;
    let slots = |item: &Item<'_>| {
        let (slots, needed): (u32, u32) = (item.integer(limits::RING)?, fault.rewind_ticks + 2);
        if slots < needed {
            let problem =
                item.problem(format!("a ring of {slots} slots cannot rewind {} ticks", fault.rewind_ticks));
            return Err(problem.help(format!("give it at least {needed}, or leave `ring` out")));
        }
        Ok(slots)
    };
    Ok(TickSettings {
        period_ns: from_rate.or(optional(&period, |item| item.duration_ns(limits::PERIOD_NS))?),
        budget_ns: optional(&budget, |item| item.duration_ns(limits::BUDGET_NS))?,
        spin_ns: optional(&spin, |item| item.duration_ns(limits::SPIN_NS))?,
        cpu: optional(&cpu, |item| item.integer(limits::CPU))?,
        priority: optional(&priority, |item| item.integer(limits::PRIORITY))?,
        ring: optional(&ring, slots)?,
    })
}

pub(super) fn fault(table: &Item<'_>) -> Result<FaultPolicy, Problem> {
    let [action, rewind_ticks, escalate] = table.table()?.keys(["action", "rewind_ticks", "escalate"])?;
    let policy = FaultPolicy {
        action: optional(&action, |item| item.choice(&ACTIONS))?.unwrap_or_default(),
        rewind_ticks: optional(&rewind_ticks, |item| item.integer(limits::REWIND_TICKS))?.unwrap_or(0),
        escalation: optional(&escalate, escalation)?,
    };
    let escalates_to_rewind = policy.escalation.is_some_and(|escalation| escalation.action == Action::Rewind);
    let rewinds =
        action.filter(|_| policy.action == Action::Rewind).or(escalate.filter(|_| escalates_to_rewind));
    match (rewinds, rewind_ticks) {
        (Some(action), None) => {
            Err(action.problem("a rewind needs a distance").help("add `rewind_ticks = 10`, say, to [fault]"))
        }
        (None, Some(ticks)) => Err(ticks
            .key
            .problem("no action is \"rewind\"")
            .help("set `action = \"rewind\"`, or remove this key")),
        _ => Ok(policy),
    }
}

fn escalation(table: &Item<'_>) -> Result<Escalation, Problem> {
    let [Some(after), Some(action)] = table.table()?.keys(["after", "action"])? else {
        return Err(table.expected("a table with both keys, such as { after = 100, action = \"reset\" }"));
    };
    Ok(Escalation { after: after.integer(limits::ESCALATE_AFTER)?, action: action.choice(&ACTIONS)? })
}

pub(super) fn store(table: &Item<'_>) -> Result<StoreSettings, Problem> {
    let [interval, bytes_per_day, generations, snapshots] =
        table.table()?.keys(["interval", "bytes_per_day", "generations", "snapshots"])?;
    Ok(StoreSettings {
        interval_ns: optional(&interval, |item| item.duration_ns(limits::INTERVAL_NS))?,
        bytes_per_day: optional(&bytes_per_day, |item| item.size_bytes(limits::BYTES_PER_DAY))?,
        generations: optional(&generations, |item| item.integer(limits::GENERATIONS))?,
        snapshots: optional(&snapshots, |item| item.integer(limits::SNAPSHOTS))?,
    })
}
