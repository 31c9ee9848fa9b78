//! Judging the whole path, from a sample's arrival until its result has left.

use serde::Serialize;
use tickwell_bundle::App;
use tickwell_trace::{Analysis, time};

/// How one task's results stood against their limit.
#[derive(Clone, Copy, Serialize)]
pub struct Latency {
    pub limit_ns: u64,
    /// The results that left, and those of them that were late.
    pub outputs: u64,
    pub late: u64,
    pub worst_ns: u64,
}

/// A task's budget, and a period more if its samples may wait for a release or are frames, which take one to arrive.
fn own_limit_ns(task: &App) -> u64 {
    let period_ns = task.tick.period_ns.unwrap_or(0);
    let wait_ns = match task.devices.clock_sensor().map(|clock| &task.devices.sensors[clock]) {
        Some(sensor) if task.pictures().next().is_some() => sensor.usual_period_ns(task).unwrap_or(0),
        None if !task.devices.sensors.is_empty() => period_ns,
        _ => 0,
    };
    task.tick.budget_ns.unwrap_or(period_ns).saturating_add(wait_ns)
}

impl Latency {
    /// That of the task of this number. `stated_ns` is the user's limit for the main task.
    pub fn new(app: &App, task: usize, stated_ns: Option<u64>, trace: &Analysis) -> Self {
        let limit_ns = match task {
            0 => stated_ns.unwrap_or_else(|| own_limit_ns(&app.task(0))),
            // Its result waits for the main task's next tick.
            _ => [app.tick.period_ns, app.tick.budget_ns]
                .into_iter()
                .flatten()
                .fold(own_limit_ns(&app.task(task)), u64::saturating_add),
        };
        let times = trace.sensor_to_output();
        let late = times.buckets().filter(|&(ns, _)| ns > limit_ns).map(|(_, count)| count).sum();
        Self { limit_ns, outputs: times.count(), late, worst_ns: times.quantile(1.0) }
    }

    /// What is wrong, if more than `allowed` were late.
    pub fn shortfall(&self, allowed: u64) -> Option<String> {
        let (Self { late, outputs, .. }, limit) = (self, time(self.limit_ns));
        (*late > allowed).then(|| {
            format!("{late} of {outputs} outputs left over {limit} after their samples, and {allowed} may")
        })
    }
}

impl std::fmt::Display for Latency {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [limit, worst] = [self.limit_ns, self.worst_ns].map(time);
        write!(f, "sensor to output: {} of {} over {limit}; the worst took {worst}", self.late, self.outputs)
    }
}
