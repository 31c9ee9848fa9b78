//! `tickwell fs`, as a user runs it.

mod commands;
mod serving;
mod transfer;

use tickwell_tests::{Outcome, Sandbox};

/// Runs `tickwell fs` on the store `s`.
fn fs(sandbox: &Sandbox, line: &str) -> Outcome {
    sandbox.run(&format!("fs --store s {line}"))
}

#[track_caller]
fn text(sandbox: &Sandbox, line: &str) -> String {
    fs(sandbox, line).ok().stdout
}

/// A sandbox whose folder `manual` has been imported to `/m`.
fn with_manual() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("manual/pump.md", "# Pump\n\nIt rattles. See [the valve](parts/valve.md).\n");
    sandbox.write("manual/parts/valve.md", "# Valve\n\nIt sticks.\n");
    assert_eq!(text(&sandbox, "import manual /m"), "2 added, 0 changed, 0 unchanged, 0 removed\n");
    sandbox
}
