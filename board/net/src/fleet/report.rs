//! What a board says of itself, and the figures that tables and Prometheus take from that.

use serde::{Deserialize, Serialize};
use tickwell_control::{Health, Latencies, Status};
use tickwell_firmware::serial::BoardStatus;
use tickwell_firmware::update::Phase;

/// How many digits of a model's id make the version of a plain run.
const VERSION_DIGITS: usize = 12;

/// A board's answer to an inquiry.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// Its slots, unless it is a plain run.
    pub firmware: Option<BoardStatus>,
    /// Its app's status, if one runs.
    pub status: Option<Status>,
    /// Whether the board was too slow to say. `firmware` is then what it said last.
    pub is_busy: bool,
}

/// A row of `fleet list`. `docs/reference/fleet.md` has each key.
#[derive(Clone, Debug, Default, Serialize)]
#[allow(missing_docs, reason = "the manual has them")]
pub struct Figures {
    pub name: String,
    pub app: Option<String>,
    pub version: Option<String>,
    pub phase: Option<Phase>,
    pub mode: Option<String>,
    pub ticks: Option<u64>,
    pub deadline_misses: Option<u64>,
    pub overruns: Option<u64>,
    pub rejected_ticks: Option<u64>,
    pub longest_step_ns: Option<u64>,
    pub latency_ns: Option<Latencies>,
    pub store_ok: Option<bool>,
    pub durable_tick: Option<u64>,
    pub trouble: Option<String>,
}

impl Figures {
    pub(super) fn new(name: &str, Report { firmware, status, is_busy }: &Report, has_namesake: bool) -> Self {
        let (firmware, status) = (firmware.as_ref(), status.as_ref());
        let total = |count: fn(&Health) -> u64| {
            status.map(|status| status.tasks.values().map(count).fold(count(status), u64::saturating_add))
        };
        let store = status.and_then(|status| status.store.as_ref());
        let store_trouble = match store {
            Some(store) => store.trouble.as_ref().map(|trouble| format!("store: {trouble}")),
            // A firmware does without its store only if that cannot be used.
            None => firmware.and(status).map(|_| "its state is not being stored".into()),
        };
        let trouble = match (has_namesake, is_busy, status) {
            (true, ..) => Some("another board has this name".into()),
            (_, true, _) => Some("it is busy, or its app has hung".into()),
            (.., None) => {
                firmware.and_then(|firmware| firmware.health.clone()).or(Some("no app runs".into()))
            }
            (.., Some(status)) => {
                let hung = status.hung_tasks.first().map(|task| format!("task `{task}` is stuck in a tick"));
                hung.or(store_trouble.clone())
            }
        };
        Self {
            name: name.into(),
            app: status.map(|status| status.app.clone()),
            version: match firmware {
                Some(firmware) => firmware.overview.running().map(String::from),
                None => status.map(|status| status.model_id.chars().take(VERSION_DIGITS).collect()),
            },
            phase: firmware.map(|firmware| firmware.overview.phase),
            mode: status.map(|status| status.mode.as_ref().map_or("running", |mode| mode.mode.name()).into()),
            ticks: status.map(|status| status.ticks),
            deadline_misses: total(|health| health.deadline_misses),
            overruns: total(|health| health.overruns),
            rejected_ticks: total(|health| health.rejected_ticks),
            longest_step_ns: status.map(|status| status.step_ns.max),
            latency_ns: status.and_then(|status| status.latency_ns),
            store_ok: store_trouble.map(|_| false).or(store.map(|_| true)),
            durable_tick: store.map(|store| store.durable_tick),
            trouble,
        }
    }

    /// Those of a board that has answered before, and does not now.
    pub fn away(name: &str) -> Self {
        Self { name: name.into(), trouble: Some("away".into()), ..Self::default() }
    }
}
