//! The subcommands, one to a file.

mod bench;
mod check;
mod compile;
pub(crate) mod ctl;
mod demo;
mod doctor;
mod embed;
mod flash;
pub(crate) mod image;
mod inclination;
mod init;
mod inspect;
mod live;
mod memory;
mod plot;
mod replay;
mod run;
pub(crate) mod serial;
mod startup;
mod state;
mod trace;
mod tracing;

/// Runs a stateful ONNX model against a sensor, once per tick, with state that survives power loss.
#[derive(clap::Parser)]
#[command(name = "tickwell", version, after_help = "Start with `tickwell demo`, which needs no files.")]
pub enum Command {
    /// Run the built-in app, head orientation from a simulated IMU
    Demo(demo::Args),
    /// Show inputs, outputs, state and memory, or what stops a target compiling
    Inspect(inspect::Args),
    /// Write a bundle
    Compile(compile::Args),
    /// Write an app as source for a Cortex-M firmware of your own
    Embed(embed::Args),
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
    /// Write a commented manifest for a model, to start from
    Init(init::Args),
    /// Report on a trace, export it, compare two, or watch a running app
    Trace(trace::Args),
    /// Say what keeps this machine from real time, and the remedies
    Doctor(doctor::Args),
    /// Run an app for a while, and say whether it holds its budget
    Check(check::Args),
    /// List, import, export and forget what an app has learned
    Memory(memory::Args),
    /// Build, boot and update a bootable disk image
    Image(image::Args),
    /// Write an image to a card or disk
    Flash(flash::Args),
    /// Feed, watch, command and diagnose a flashed board over its serial port
    Serial(serial::Args),
    /// List, watch, update and diagnose boards over a network
    Fleet(Box<crate::fleet::Args>),
    /// Those of `tickwell-knowledge`.
    #[command(flatten)]
    Knowledge(crate::knowledge::Subcommand),
}

impl Command {
    /// Carries the subcommand out.
    pub fn run(self) -> crate::Result {
        match self {
            Self::Demo(args) => demo::run(args),
            Self::Inspect(args) => inspect::run(args),
            Self::Compile(args) => compile::run(args),
            Self::Embed(args) => embed::run(args),
            Self::Run(args) => run::run(args),
            Self::Bench(args) => bench::run(args),
            Self::State(args) => state::run(args),
            Self::Ctl(args) => ctl::run(args),
            Self::Replay(args) => replay::run(args),
            Self::Init(args) => init::run(args),
            Self::Trace(args) => trace::run(args),
            Self::Doctor(args) => doctor::run(args),
            Self::Check(args) => check::run(args),
            Self::Memory(args) => memory::run(args),
            Self::Image(args) => image::run(args),
            Self::Flash(args) => flash::run(args),
            Self::Serial(args) => serial::run(args),
            Self::Fleet(_) => crate::sibling::hand_over(tickwell_firmware::net::NET_PROGRAM),
            Self::Knowledge(_) => crate::sibling::hand_over(crate::knowledge::PROGRAM),
        }
    }
}
