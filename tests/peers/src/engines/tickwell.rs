//! tickwell: the command compiles a bundle, and a `Stepper` runs it.
//!
//! A timed tick is the whole of `Stepper::step`: the copy of the input, the checks, the plan and the commit.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use tickwell_runtime::{Bundle, Stepper};

use super::Engine;
use crate::case::Case;

/// This program's flag that makes it call [`print_load_time`] and end.
pub const LOAD_FLAG: &str = "--time-load";

pub struct Tickwell {
    path: PathBuf,
    pub bundle: Bundle,
    stepper: Stepper,
}

/// The part of `tickwell bench --json` that is of use here.
#[derive(Deserialize)]
pub struct Bench {
    pub simd: String,
    pub floor: Floor,
}

#[derive(Deserialize)]
pub struct Floor {
    pub ns: f64,
}

impl Tickwell {
    /// Writes a bundle into `folder` with the command at `binary`, and loads it.
    pub fn compile(binary: &Path, case: &Case, precision: &str, folder: &Path) -> Result<Self> {
        let path = folder.join(format!("{precision}.bundle"));
        let mut command = Command::new(binary);
        command.arg("compile").arg(&case.model).args(case.flags()).args(["--precision", precision]);
        stdout(command.arg("--input").arg(&case.recording).arg("-o").arg(&path))?;
        let bundle = Bundle::open(&path)?;
        Ok(Self { path, stepper: Stepper::new(&bundle)?, bundle })
    }

    pub fn bench(&self, binary: &Path, case: &Case) -> Result<Bench> {
        let mut command = Command::new(binary);
        command.arg("bench").arg(&self.path).arg("--input").arg(&case.recording);
        Ok(serde_json::from_str(&stdout(command.args(["--seconds", "0.1", "--json"]))?)?)
    }

    /// Nanoseconds that a new process takes to open the bundle, which is in the page cache.
    pub fn load_ns(&self) -> Result<f64> {
        Ok(stdout(Command::new(std::env::current_exe()?).arg(LOAD_FLAG).arg(&self.path))?.trim().parse()?)
    }
}

pub fn print_load_time(path: &Path) -> Result<()> {
    let start = Instant::now();
    let _bundle = Bundle::open(path)?;
    println!("{}", start.elapsed().as_nanos());
    Ok(())
}

fn stdout(command: &mut Command) -> Result<String> {
    let done = command.output().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    ensure!(done.status.success(), "{}, {}", String::from_utf8_lossy(&done.stderr).trim(), done.status);
    Ok(String::from_utf8(done.stdout)?)
}

impl Engine for Tickwell {
    fn step(&mut self, row: &[f32]) -> Result<()> {
        // A rejected tick may be cut short, so it must never count as a fast one.
        if let Some(fault) = self.stepper.step(Duration::ZERO, row)?.fault {
            bail!("tickwell rejected a tick: {fault}");
        }
        Ok(())
    }

    fn output(&self, name: &str) -> Result<Vec<f32>> {
        let port = self.bundle.outputs().iter().find(|port| port.name() == name);
        let port = port.with_context(|| format!("no output `{name}`"))?;
        Ok(super::floats(port.span(), self.stepper.output()).into_owned())
    }
}
