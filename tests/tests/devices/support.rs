//! A running sum as the app, a run in the background, and the far ends of its devices.
//!
//! Tests wait for what they expect to see, and assume nothing about how soon it comes.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::net::UdpSocket;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::fs::{CWD, Mode, OFlags};
use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{self, OpenptFlags};
use tickwell_tests::{Outcome, Sandbox, onnx, within};

/// The sum's safe value, which no test's inputs add up to.
pub const SAFE: f32 = -1.0;

/// A folder with `app.toml`, which has `settings` and whose output `y` is the sum of its inputs `x`.
pub fn summing(settings: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("sum.onnx", onnx::accumulator(1).bytes());
    let model = "name = 'sum'\n[model.sum]\nfile = 'sum.onnx'\nstate = { h_in = 'h_out' }\n";
    sandbox.write("app.toml", format!("{model}[output.y]\nsafe = {SAFE}\n{settings}"));
    sandbox
}

/// A folder with `app.toml`, which has `settings` and gives each input `NAME` of `inputs` back as `NAME_seen`.
pub fn echoing(inputs: &[(&str, i64)], settings: &str) -> Sandbox {
    let echo = |graph: onnx::Graph, &(name, len): &(&str, i64)| {
        let seen = format!("{name}_seen");
        graph.input(name, &[len]).node("Identity", &[name], &[&seen]).output(&seen, &[len])
    };
    let sandbox = Sandbox::new();
    sandbox.write("echo.onnx", inputs.iter().fold(onnx::Graph::default(), echo).bytes());
    sandbox.write("app.toml", format!("name = 'echo'\n[model.echo]\nfile = 'echo.onnx'\n{settings}"));
    sandbox
}

/// Runs `line` to its end, with `input` on a pipe.
pub fn piped(sandbox: &Sandbox, line: &str, input: &[u8]) -> std::process::Output {
    let mut child = sandbox.command(line).stdin(Stdio::piped()).spawn().unwrap();
    let (mut stdin, input) = (child.stdin.take().unwrap(), input.to_vec());
    std::thread::spawn(move || stdin.write_all(&input));
    child.wait_with_output().unwrap()
}

/// The numbers in the whole lines of a CSV, without its header.
pub fn rows(text: &str) -> Vec<Vec<f64>> {
    let lines = text.split_inclusive('\n').skip(1).filter_map(|line| line.strip_suffix('\n'));
    lines.map(|line| line.split(',').map(|cell| cell.parse().unwrap()).collect()).collect()
}

/// Waits for `look` to find something.
#[track_caller]
pub fn eventually<T>(look: impl FnMut() -> Option<T>) -> T {
    within(Duration::from_secs(60), look)
}

/// A run in the background. It is killed if a test fails before its end.
pub struct Live<'a> {
    child: Child,
    sandbox: &'a Sandbox,
}

impl<'a> Live<'a> {
    /// Returns once the run has opened its devices.
    #[track_caller]
    pub fn start(sandbox: &'a Sandbox, flags: &str) -> Self {
        Self::spawn(sandbox, sandbox.command(&format!("run app.toml {flags}")))
    }

    /// The same, for a command that the caller has prepared.
    #[track_caller]
    pub fn spawn(sandbox: &'a Sandbox, mut command: Command) -> Self {
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| File::create(sandbox.path(name)).unwrap());
        let mut live =
            Self::of(command.stdout(stdout).stderr(stderr).process_group(0).spawn().unwrap(), sandbox);
        live.says("; feeds ", 1);
        live
    }

    pub fn of(child: Child, sandbox: &'a Sandbox) -> Self {
        Self { child, sandbox }
    }

    /// Waits until a signal has stopped every thread.
    pub fn is_stopped(&self) {
        let threads = || fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap();
        let id = |thread: std::io::Result<fs::DirEntry>| thread.unwrap().file_name().to_str()?.parse().ok();
        eventually(|| threads().filter_map(id).all(|id| state(id) == Some('T')).then_some(()));
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    fn text(&self, name: &str) -> String {
        String::from_utf8(self.sandbox.read(name)).unwrap()
    }

    /// Waits until standard error has held `words` this many times.
    #[track_caller]
    pub fn says(&mut self, words: &str, times: usize) {
        eventually(|| {
            let (status, stderr) = (self.child.try_wait().unwrap(), self.text("stderr"));
            let has_said = stderr.matches(words).count() >= times;
            assert!(has_said || status.is_none(), "it ended without `{words}`:\n{stderr}");
            has_said.then_some(())
        });
    }

    /// Waits for a row of `--output -` that `fits`.
    #[track_caller]
    pub fn gives(&self, fits: impl Fn(&[f64]) -> bool) -> Vec<f64> {
        eventually(|| rows(&self.text("stdout")).into_iter().find(|row| fits(row)))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        let status = eventually(|| self.child.try_wait().unwrap()).code();
        Outcome { status, stdout: self.text("stdout"), stderr: self.text("stderr") }
    }

    #[track_caller]
    pub fn stop(self) -> Outcome {
        self.signal(Signal::TERM);
        self.wait().ok()
    }
}

impl Drop for Live<'_> {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

fn state(process: u32) -> Option<char> {
    fs::read_to_string(format!("/proc/{process}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}

pub fn has_ended(process: u32) -> bool {
    matches!(state(process), None | Some('Z'))
}

/// The guardian processes of a run.
pub fn guardians(run: u32) -> Vec<u32> {
    let is_guardian = |process: &u32| {
        let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap_or_default();
        stat.split_once("(guardian) ")
            .is_some_and(|(_, rest)| rest.split(' ').nth(1) == Some(&run.to_string()))
    };
    let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
    names.filter_map(|name| name.to_str()?.parse().ok()).filter(is_guardian).collect()
}

/// The far end of a serial port or a pipe. Dropping it pulls the plug.
pub struct Wire {
    file: File,
    received: Vec<u8>,
}

impl Wire {
    /// A new pseudo-terminal, which `name` links to as a name in /dev/serial/by-id would.
    pub fn terminal(sandbox: &Sandbox, name: &str) -> Self {
        let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        pty::unlockpt(&master).unwrap();
        rustix::fs::fcntl_setfl(&master, OFlags::NONBLOCK).unwrap();
        symlink(pty::ptsname(&master, []).unwrap().to_str().unwrap(), sandbox.path(name)).unwrap();
        Self { file: master.into(), received: Vec::new() }
    }

    /// The link goes first, since the terminal's number will be someone else's.
    pub fn unplug(self, sandbox: &Sandbox, name: &str) {
        fs::remove_file(sandbox.path(name)).unwrap();
    }

    /// Opens a named pipe, once it has a reader if this is to be its writer.
    pub fn pipe(sandbox: &Sandbox, name: &str, write: bool) -> Self {
        let mut options = File::options();
        options.read(!write).write(write).custom_flags(libc::O_NONBLOCK);
        Self { file: eventually(|| options.open(sandbox.path(name)).ok()), received: Vec::new() }
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.file.write_all(bytes.as_ref()).unwrap();
    }

    /// All that has come so far.
    pub fn received(&mut self) -> &[u8] {
        match self.file.read_to_end(&mut self.received) {
            // A terminal whose other side is closed gives EIO.
            Err(error) if error.kind() != ErrorKind::WouldBlock => {
                assert_eq!(error.raw_os_error(), Some(libc::EIO))
            }
            _ => {}
        }
        &self.received
    }

    /// The numbers that have come as lines, without repeats.
    pub fn values(&mut self) -> Vec<f32> {
        let lines = str::from_utf8(self.received()).unwrap().split_inclusive('\n');
        let mut values: Vec<f32> =
            lines.filter_map(|line| Some(line.strip_suffix('\n')?.parse().unwrap())).collect();
        values.dedup();
        values
    }

    /// Waits until [`Self::values`] ends with `tail`.
    #[track_caller]
    pub fn reaches(&mut self, tail: &[f32]) {
        eventually(|| self.values().ends_with(tail).then_some(()));
    }
}

pub fn make_pipe(sandbox: &Sandbox, name: &str) {
    rustix::fs::mkfifoat(CWD, sandbox.path(name), Mode::RUSR | Mode::WUSR).unwrap();
}

/// A socket of the test's own on loopback, and its port.
pub fn socket() -> (UdpSocket, u16) {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, port)
}

#[track_caller]
pub fn receive(socket: &UdpSocket) -> Vec<u8> {
    let mut buffer = [0; 64];
    let len = socket.recv(&mut buffer).unwrap();
    buffer[..len].into()
}

/// A frame, as the documentation specifies it.
pub fn frame(time_ns: u64, values: &[f32]) -> Vec<u8> {
    let mut bytes =
        [&[0xa5, 0x5a][..], &(values.len() as u16).to_le_bytes(), &time_ns.to_le_bytes()].concat();
    bytes.extend(values.iter().flat_map(|value| value.to_le_bytes()));
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}
