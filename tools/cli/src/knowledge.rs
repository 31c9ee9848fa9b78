//! The way to `tickwell-knowledge`, the executable that holds the filesystem and the assistant.
//!
//! They are apart so that a process that ticks carries neither, and the demo builds without them.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use tickwell_bundle::text::size_bytes;
use tickwell_control::Listener;
use tickwell_firmware::serial::{Carrier, Client};
use tickwell_runtime::Handle;

use crate::{Failure, Result, sibling, warning};

/// Its name.
pub const PROGRAM: &str = "tickwell-knowledge";
/// How often a run looks whether it has a volume yet.
const POLL: Duration = Duration::from_millis(200);

/// Its subcommands, whose flags only it knows. That is why `completions` is one.
#[derive(clap::Subcommand)]
pub enum Subcommand {
    /// Explore and change the memory filesystem
    Fs,
    /// Answer a question from the documents in the memory filesystem
    Ask,
    /// Read documents into a language model's state, serve it, or run the bare model
    Assistant,
    /// Print a shell's script for completing commands and flags
    Completions,
}

/// Whether a command line runs one of its subcommands, or asks for help with one.
pub fn is_asked_for(arguments: impl Iterator<Item = OsString>) -> bool {
    let word = arguments.skip(1).find(|word| word != "help");
    word.is_some_and(|word| <Subcommand as clap::Subcommand>::has_subcommand(&word.to_string_lossy()))
}

/// Runs one of its subcommands on a board's filesystem, which it reaches through a socket that leads over `link`.
pub fn run_on_board(link: &mut Client, subcommand: &str, mut arguments: Vec<OsString>) -> Result {
    link.check_filesystem()?;
    let folder = tempfile::tempdir()?;
    let socket = folder.path().join("board");
    let listener = Listener::bind(&socket)?;
    // `assistant` has its flags after its own subcommand.
    let place = usize::from(subcommand == "assistant").min(arguments.len());
    arguments.splice(place..place, ["--fs".into(), socket.into()]);
    // After Ctrl-C the connections are still closed on the board, which stops an answer that is under way.
    let mut signals = crate::watch::stop_signals()?;
    let mut child = sibling::command(PROGRAM)?.arg0("tickwell").arg(subcommand).args(arguments).spawn()?;
    let relayed = link
        .relay(&listener, &mut || matches!(child.try_wait(), Ok(None)) && signals.pending().next().is_none());
    _ = child.kill();
    let status = child.wait()?;
    relayed?;
    if status.success() { Ok(()) } else { Err(Failure::silent(status.code().unwrap_or(1) as u8)) }
}

/// Reads a size that is more than 0.
pub fn size(text: &str) -> std::result::Result<usize, String> {
    let bytes = size_bytes(text)?;
    if bytes > 0 { Ok(bytes as usize) } else { Err("it must be more than 0".into()) }
}

/// The flags of a run.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct FsFlags {
    /// The file or partition that holds the memory filesystem [default: the store's path with .fs added]
    #[arg(long, value_name = "PATH", help_heading = "Store")]
    fs: Option<PathBuf>,
    /// The most memory for the filesystem's index and files [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = "Store")]
    fs_ram_budget: Option<usize>,
}

impl FsFlags {
    /// The volume of a run with `store`, if there is one yet.
    pub fn volume(&self, store: Option<&Path>) -> Option<PathBuf> {
        self.place(store).filter(|volume| volume.exists())
    }

    /// Where that is, or will be.
    pub fn place(&self, store: Option<&Path>) -> Option<PathBuf> {
        self.fs.clone().or_else(|| store.map(tickwell_store::volume_beside))
    }

    /// Starts a server once there is a volume, on the CPUs of the calling thread.
    ///
    /// It is a process of its own, so that neither its changes to memory maps, which interrupt every core
    /// of a process, nor its running out of memory can reach the loop. It ends when the run does.
    pub fn serve_beside(&self, run: Handle, store: Option<&Path>, control: Option<&Path>) {
        let (Some(volume), Ok(mut command)) = (self.place(store), sibling::command(PROGRAM)) else { return };
        command.args(["fs", "serve", "--beside-run"]).stdin(Stdio::piped()).stdout(Stdio::null());
        for (flag, path) in [("--store", store), ("--control", control), ("--fs", self.fs.as_deref())] {
            path.into_iter().for_each(|path| _ = command.arg(flag).arg(path));
        }
        command.args(self.fs_ram_budget.map(|bytes| format!("--ram-budget={bytes}")));
        let attend = move || {
            while !volume.exists() && !run.is_finished() {
                thread::sleep(POLL);
            }
            match (!run.is_finished()).then(|| command.spawn()) {
                Some(Ok(mut child)) => {
                    // The pipe closes when this process ends, however it does.
                    let _lifeline = child.stdin.take();
                    _ = child.wait();
                }
                Some(Err(error)) => warning!("cannot start the filesystem's server, {PROGRAM}: {error}"),
                None => {}
            }
        };
        // With no server, each command opens the volume itself.
        _ = thread::Builder::new().name("fs".into()).spawn(attend);
    }
}
