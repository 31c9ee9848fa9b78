//! PID 1. It prepares the kernel, and then keeps a supervisor running. No failure here is fatal, since the
//! kernel panics if PID 1 exits.

use std::fs::{self, File};
use std::io;
use std::panic::catch_unwind;
use std::thread::sleep;
use std::time::Duration;

use rustix::io::Errno;
use rustix::mount::{MountFlags, mount};
use rustix::process::{Pid, WaitOptions, wait};

use super::site::Settings;
use super::{SUPERVISE, console, myself};

const RESTART_PAUSE: Duration = Duration::from_millis(500);

fn say(text: &str) {
    let _ = console::print(&console::stamped(text));
}

fn attempt(what: &str, result: io::Result<()>) {
    if let Err(error) = result {
        say(&format!("warning: cannot {what}: {error}"));
    }
}

pub(super) fn run(started: Duration) -> ! {
    let _ = catch_unwind(prepare);
    // Only the first supervisor has a first tick to time.
    let mut since_ns = started.as_nanos().to_string();
    loop {
        let _ = catch_unwind(|| attempt("start the supervisor", supervise(&since_ns)));
        since_ns = "-".into();
        sleep(RESTART_PAUSE);
    }
}

/// Runs a supervisor to its end, and reaps any orphans meanwhile.
fn supervise(since_ns: &str) -> io::Result<()> {
    let supervisor = Pid::from_child(&myself(SUPERVISE).arg(since_ns).spawn()?);
    loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((pid, _))) if pid == supervisor => break,
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    say("the supervisor has ended; starting it again");
    Ok(())
}

fn prepare() {
    for (kind, place) in [("devtmpfs", "/dev"), ("proc", "/proc"), ("sysfs", "/sys")] {
        let mounted = mount(kind, place, kind, MountFlags::NOSUID, None);
        attempt(&format!("mount {place}"), mounted.map_err(Into::into));
    }
    let settings = match Settings::of_image() {
        Ok(settings) => settings,
        Err(error) => return attempt("read the settings", Err(error)),
    };
    for name in &settings.modules {
        attempt(&format!("load the module {name}"), load(&format!("/modules/{name}.ko")));
    }
    // Throttling would stop a busy tick thread for 50 ms of each second. The watchdog covers a runaway one.
    attempt("turn off real-time throttling", fs::write("/proc/sys/kernel/sched_rt_runtime_us", "-1"));
    say(&format!("{}; {}", move_interrupts(), set_governor()));
}

fn load(path: &str) -> io::Result<()> {
    let loaded = rustix::system::finit_module(File::open(path)?, c"", 0);
    // The file only takes up memory now.
    let _ = fs::remove_file(path);
    match loaded {
        // A profile lists drivers for hardware that not every board has.
        Ok(()) | Err(Errno::EXIST | Errno::NODEV) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

/// Writes `value` to the file `name` of each subfolder. Counts those where it reads back, and all.
fn set_each(folder: &str, name: &str, value: &str) -> (usize, usize) {
    let folders = fs::read_dir(folder).into_iter().flatten().flatten();
    let files: Vec<_> = folders.map(|entry| entry.path().join(name)).filter(|file| file.exists()).collect();
    let is_set = |file| {
        let _ = fs::write(file, value);
        fs::read_to_string(file).is_ok_and(|now| now.trim() == value)
    };
    (files.iter().filter(|file| is_set(*file)).count(), files.len())
}

/// The command line gives later interrupts the same CPU. Those that belong to one CPU cannot be moved.
fn move_interrupts() -> String {
    match fs::read_to_string("/sys/devices/system/cpu/isolated").unwrap_or_default().trim() {
        "" => "no CPU is isolated, so the tick shares its own".into(),
        isolated => {
            let (moved, all) = set_each("/proc/irq", "smp_affinity_list", "0");
            format!("CPU {isolated} is isolated; {moved} of {all} interrupts are on CPU 0")
        }
    }
}

fn set_governor() -> String {
    match set_each("/sys/devices/system/cpu/cpufreq", "scaling_governor", "performance") {
        (_, 0) => "there is no governor to set".into(),
        (set, all) => format!("{set} of {all} governors are `performance`"),
    }
}
