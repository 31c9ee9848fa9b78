//! What the command looks out for during a run: signals that end it, its mode, and trouble with its store.

use std::io;
use std::path::Path;
use std::thread;
use std::time::Duration;

use signal_hook::iterator::Signals;
use tickwell_runtime::Handle;

use crate::{note, warning};

const MODE_POLL: Duration = Duration::from_millis(20);
const STORE_POLL: Duration = Duration::from_millis(200);

/// Catches the signals that end a run. SIGHUP is one, unless the run was started to outlast it.
pub fn stop_signals() -> io::Result<Signals> {
    Signals::new(tickwell_runtime::stop_signals())
}

/// Says when the store at `path` gets into trouble and when it recovers. The end of the run speaks for itself.
pub fn store(run: Handle, path: &Path) {
    let path = path.display().to_string();
    let watch = move || {
        let (mut warned, mut failures) = (false, 0);
        while let Some(report) =
            run.store_report().filter(|report| report.saved.is_none() && !run.is_finished())
        {
            // A failure may come and go between two looks.
            let passing = report.last_error.filter(|_| report.checkpoints_failed > failures);
            let trouble = report.trouble.or(passing.map(|error| format!("a checkpoint failed: {error}")));
            match (&trouble, warned) {
                (Some(trouble), false) => {
                    warning!("store {path}: {trouble}; ticks go on, but new state may not be saved")
                }
                (None, true) => {
                    note!("store {path} has recovered, and is durable to tick {}", report.durable_tick)
                }
                _ => {}
            }
            (warned, failures) = (trouble.is_some(), report.checkpoints_failed);
            thread::sleep(STORE_POLL);
        }
    };
    // Without a thread to spare, the summary still tells.
    _ = thread::Builder::new().name("watch".into()).spawn(watch);
}

/// Says which mode an app with a life cycle is in, from its first tick on.
pub fn modes(run: Handle) {
    let (has_modes, mut told) = (run.mode_report().is_some(), None);
    let watch = move || {
        while let Some(report) = run.mode_report().filter(|_| !run.is_ticking_over()) {
            // An arming that is cancelled at once leaves only another cause.
            let standing = Some((report.mode, report.cause.clone()));
            if run.ticks() > 0 && told != standing {
                told = standing;
                note!("mode: {report}");
            }
            thread::sleep(MODE_POLL);
        }
    };
    _ = has_modes.then(|| thread::Builder::new().name("watch".into()).spawn(watch));
}
