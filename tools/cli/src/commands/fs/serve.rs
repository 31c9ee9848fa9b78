//! The forms of `tickwell fs` that go on, and the server that a run starts beside itself.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use tickwell_control::connect;
use tickwell_fs::{Address, Client, Mount, Server, serve_mcp};
use tickwell_runtime::Handle;

use crate::{Failure, Result, note, output, warning};

/// How often to look for a change that nothing announces.
const POLL: Duration = Duration::from_millis(200);
/// How long `serve` waits for other commands to finish with the volume.
const LOCK_PATIENCE: Duration = Duration::from_secs(60);

/// Gets a message at a signal to stop, and at the end of standard input if that is asked for.
fn endings(with_stdin: bool) -> Result<Receiver<()>> {
    let (end, endings) = mpsc::channel();
    let (mut signals, signalled) = (crate::watch::stop_signals()?, end.clone());
    thread::Builder::new()
        .name("signals".into())
        .spawn(move || signals.forever().for_each(|_| _ = signalled.send(())))?;
    if with_stdin {
        thread::Builder::new().name("stdin".into()).spawn(move || {
            _ = io::copy(&mut io::stdin(), &mut io::sink());
            _ = end.send(());
        })?;
    }
    Ok(endings)
}

fn goes_on(endings: &Receiver<()>) -> bool {
    endings.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout)
}

pub(super) fn serve(address: &Address, is_beside_run: bool) -> Result {
    let endings = endings(is_beside_run)?;
    if is_beside_run {
        let mut server = None;
        loop {
            server.take_if(|server: &mut Server| server.has_ended());
            if server.is_none() && address.volume().is_some() {
                server = Server::start(address).map_err(|error| {
                    Failure::new(format!("the run goes on without its filesystem: {error}"))
                })?;
            }
            if !goes_on(&endings) {
                return Ok(());
            }
        }
    }
    let start = Instant::now();
    let server = loop {
        if let Some(server) = Server::start(address)? {
            break server;
        }
        if address.socket().is_some_and(|socket| connect(socket).is_ok()) || start.elapsed() > LOCK_PATIENCE {
            return Err(Failure::new("another process has this filesystem already; use that, or stop it"));
        }
        if !goes_on(&endings) {
            return Ok(());
        }
    };
    address.socket().iter().for_each(|socket| note!("serving on {} until Ctrl-C", socket.display()));
    while goes_on(&endings) {
        if server.has_ended() {
            return Err(Failure::new("the filesystem's volume was deleted or replaced"));
        }
    }
    Ok(())
}

pub(super) fn mount(client: Client, folder: &Path) -> Result {
    let endings = endings(false)?;
    let mount = Mount::new(client, folder)?;
    note!("mounted on {} until Ctrl-C", folder.display());
    while !mount.has_ended() && goes_on(&endings) {}
    Ok(())
}

pub(super) fn mcp(mut client: Client) -> Result {
    client.prepare()?.iter().for_each(output::warn);
    match serve_mcp(&mut client, &mut io::stdin().lock(), &mut io::stdout()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// The flags of a run.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct FsFlags {
    /// The file or partition that holds the memory filesystem [default: the store's path with .fs added]
    #[arg(long, value_name = "PATH", help_heading = "Store")]
    fs: Option<PathBuf>,
    /// The most memory for the filesystem's index and files [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = super::size, help_heading = "Store")]
    fs_ram_budget: Option<usize>,
}

impl FsFlags {
    /// The volume of a run with `store`, if there is one yet.
    pub fn volume(&self, store: Option<&Path>) -> Option<PathBuf> {
        Address::new(store.map(Into::into), None, self.fs.clone()).ok()?.volume().map(Into::into)
    }

    /// Starts a server once there is a volume, on the CPUs of the calling thread.
    ///
    /// It is a process of its own, so that neither its changes to memory maps, which interrupt every core
    /// of a process, nor its running out of memory can reach the loop. It ends when the run does.
    pub fn serve_beside(&self, run: Handle, store: Option<&Path>, control: Option<&Path>) {
        let (Ok(address), Ok(program)) =
            (Address::new(store.map(Into::into), None, self.fs.clone()), env::current_exe())
        else {
            return;
        };
        let mut command = Command::new(program);
        command.args(["fs", "serve", "--beside-run"]).stdin(Stdio::piped()).stdout(Stdio::null());
        for (flag, path) in [("--store", store), ("--control", control), ("--fs", self.fs.as_deref())] {
            path.into_iter().for_each(|path| _ = command.arg(flag).arg(path));
        }
        command.args(self.fs_ram_budget.map(|bytes| format!("--ram-budget={bytes}")));
        let attend = move || {
            while address.volume().is_none() && !run.is_finished() {
                thread::sleep(POLL);
            }
            match (!run.is_finished()).then(|| command.spawn()) {
                Some(Ok(mut child)) => {
                    // The pipe closes when this process ends, however it does.
                    let _lifeline = child.stdin.take();
                    _ = child.wait();
                }
                Some(Err(error)) => warning!("cannot start the filesystem's server: {error}"),
                None => {}
            }
        };
        // With no server, each command opens the volume itself.
        if store.is_some() || self.fs.is_some() {
            _ = thread::Builder::new().name("fs".into()).spawn(attend);
        }
    }
}
