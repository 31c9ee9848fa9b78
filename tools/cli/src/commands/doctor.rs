//! `tickwell doctor`: what keeps this machine from real time. It changes nothing.

use std::path::Path;

use serde_json::json;
use tickwell_log::trace::Finding;
use tickwell_runtime::doctor::{survey, tick_cpu};

use crate::{Failure, Result, out, output};

#[derive(clap::Args)]
pub struct Args {
    /// The CPU that the tick thread is to have [default: the one that a run would take]
    #[arg(long, value_name = "N")]
    cpu: Option<usize>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(Args { cpu, json }: Args) -> Result {
    let cpu = cpu.unwrap_or_else(tick_cpu);
    let cpus = Path::new("/sys/devices/system/cpu");
    if cpus.exists() && !cpus.join(format!("cpu{cpu}")).exists() {
        return Err(Failure::new(format!(
            "this machine has no CPU {cpu}; a run would take CPU {}",
            tick_cpu()
        )));
    }
    let findings = survey(Some(cpu), None);
    if json {
        return output::json(&json!({ "cpu": cpu, "findings": findings }));
    }
    for Finding { name, found, ok, remedy } in &findings {
        out!("{:9}{name:19}{found}", ok.map_or("unknown", |ok| if ok { "ok" } else { "fix" }));
        if *ok == Some(false) {
            out!("{:28}→ {remedy}", "");
        }
    }
    let unsuited = findings.iter().filter(|finding| finding.ok == Some(false)).count();
    out!(
        "\n{unsuited} of {} settings do not suit real time on CPU {cpu}. Nothing was changed.",
        findings.len()
    );
    out!("`tickwell check TARGET --seconds 60` measures whether an app holds its budget here.");
    Ok(())
}
