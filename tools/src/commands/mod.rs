//! The subcommands, one to a file.

mod bench;
mod compile;
mod ctl;
mod demo;
mod inspect;
mod replay;
mod run;
mod state;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run the built-in app, head orientation from a simulated IMU
    Demo(demo::Args),
    /// Show inputs, outputs, state and memory, or what stops a target compiling
    Inspect(inspect::Args),
    /// Write a bundle
    Compile(compile::Args),
    /// Run the sensor loop
    Run(run::Args),
    /// Time a step, list its kernels, and compare it with what this core could do at best
    Bench(bench::Args),
    /// Show, verify, export, import or reset a store
    State(state::Args),
    /// Command a running app
    Ctl(ctl::Args),
    /// Run a flight record again, and compare the outputs
    Replay(replay::Args),
}

impl Command {
    pub fn run(self) -> crate::Result {
        match self {
            Self::Demo(args) => demo::run(args),
            Self::Inspect(args) => inspect::run(args),
            Self::Compile(args) => compile::run(args),
            Self::Run(args) => run::run(args),
            Self::Bench(args) => bench::run(args),
            Self::State(args) => state::run(args),
            Self::Ctl(args) => ctl::run(args),
            Self::Replay(args) => replay::run(args),
        }
    }
}
