//! Judging an update on trial.

use std::time::Duration;

use tickwell_control::{Health, Status};

use super::child::Liveness;
use crate::update::Terms;

/// Why the update is to be kept, or why not, once its trial has lasted long enough from the first tick.
pub(super) fn verdict(terms: &Terms, liveness: &Liveness) -> Option<Result<String, String>> {
    let Status { health, tasks, store, .. } = &liveness.status;
    // The loop must be seen working after the end, so that a hang just before it is no pass.
    let lasted = liveness.working_at?.checked_sub(liveness.first_tick_at?)?;
    if lasted < Duration::from_millis(terms.trial_ms) || health.ticks == 0 {
        return None;
    }
    let judge = |health| judge(health, lasted, terms.allowed_miss_percent);
    Some(judge(health).and_then(|timing| {
        for (name, task) in tasks {
            judge(task).map_err(|why| format!("in task `{name}`, {why}"))?;
        }
        let trouble = store.as_ref().and_then(|store| store.trouble.as_ref());
        trouble.map_or(Ok(timing), |trouble| Err(format!("its state was not being stored: {trouble}")))
    }))
}

/// How a task has kept time while it `lasted`, if it has done well enough; or else what is wrong.
pub fn judge(health: &Health, lasted: Duration, allowed_miss_percent: f64) -> Result<String, String> {
    let &Health { ticks, rejected_ticks, deadline_misses, overruns, .. } = health;
    let (missed, due) = (deadline_misses.saturating_add(overruns), ticks.saturating_add(overruns));
    let timing = format!("it missed {missed} of {due} deadlines in {:.1} s", lasted.as_secs_f64());
    match ticks {
        0 => Err("it had no tick".into()),
        _ if 100.0 * missed as f64 > allowed_miss_percent * due as f64 => {
            Err(format!("{timing}, and may miss {allowed_miss_percent}%"))
        }
        _ if rejected_ticks > ticks / 2 => Err(format!("it rejected {rejected_ticks} of {ticks} ticks")),
        _ => Ok(timing),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::update::Source;

    #[test]
    fn an_update_is_kept_only_if_it_lasts_holds_its_budget_and_accepts_its_input() {
        let terms = Terms {
            source: Source::Sensors,
            on_mismatch: tickwell_runtime::OnMismatch::Refuse,
            trial_ms: 5000,
            allowed_miss_percent: 1.0,
        };
        let judge = |alive_s, deadline_misses, overruns, rejected_ticks| {
            let mut liveness = Liveness::default();
            (liveness.first_tick_at, liveness.working_at) =
                (Some(Duration::from_secs(10)), Some(Duration::from_secs(alive_s)));
            let health =
                Health { ticks: 1000, deadline_misses, overruns, rejected_ticks, ..Health::default() };
            liveness.status.health = health.clone();
            let alone = verdict(&terms, &liveness).map(|verdict| verdict.is_ok());
            liveness.status.health = Health { ticks: 1000, ..Health::default() };
            liveness.status.tasks.insert("camera".into(), health);
            assert_eq!(
                verdict(&terms, &liveness).map(|verdict| verdict.is_ok()),
                alone,
                "beside the main task"
            );
            alone
        };
        assert_eq!(judge(14, 0, 0, 0), None);
        assert_eq!(judge(15, 10, 0, 500), Some(true));
        assert_eq!(judge(15, 11, 0, 0), Some(false));
        assert_eq!(judge(15, 0, 11, 0), Some(false));
        assert_eq!(judge(15, 0, 0, 501), Some(false));
    }
}
