//! Keeping the tick's core to itself, awake and at full speed. Each step says what it achieved, in words.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

const CPUS: &str = "/sys/devices/system/cpu";
/// Leaves an x86 core the state C1, and none that empties its caches or stops its timer.
const WAKE_LATENCY_US: i32 = 5;

/// The CPUs in a file such as `0,2-3`.
fn cpu_list(path: &Path) -> Vec<u32> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    fs::read_to_string(path).unwrap_or_default().trim().split(',').filter_map(range).flatten().collect()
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
pub(super) fn move_interrupts() -> String {
    match fs::read_to_string(format!("{CPUS}/isolated")).unwrap_or_default().trim() {
        "" => "no CPU is isolated, so the tick shares its own".into(),
        isolated => {
            let (moved, all) = set_each("/proc/irq", "smp_affinity_list", "0");
            format!("CPU {isolated} is isolated; {moved} of {all} interrupts are on CPU 0")
        }
    }
}

pub(super) fn set_governor() -> String {
    match set_each(&format!("{CPUS}/cpufreq"), "scaling_governor", "performance") {
        (_, 0) => "there is no governor to set".into(),
        (set, all) => format!("{set} of {all} governors are `performance`"),
    }
}

/// Keeps every CPU out of deep idle states for as long as the file is open.
pub(super) fn limit_idle_states() -> io::Result<File> {
    let mut request = OpenOptions::new().write(true).open("/dev/cpu_dma_latency")?;
    request.write_all(&WAKE_LATENCY_US.to_ne_bytes()).map(|()| request)
}

/// Turns off the other hardware threads of each isolated CPU's core, which would share its caches and its units.
pub(super) fn stop_siblings() -> Vec<String> {
    stop_siblings_in(Path::new(CPUS))
}

fn stop_siblings_in(cpus: &Path) -> Vec<String> {
    let (isolated, mut lines) = (cpu_list(&cpus.join("isolated")), Vec::new());
    for cpu in &isolated {
        let siblings = cpu_list(&cpus.join(format!("cpu{cpu}/topology/thread_siblings_list")));
        for sibling in siblings.into_iter().filter(|sibling| !isolated.contains(sibling)) {
            // CPU 0 has the interrupts and every other thread.
            lines.push(match sibling > 0 && fs::write(cpus.join(format!("cpu{sibling}/online")), "0").is_ok() {
                true => format!("CPU {sibling} shares a core with CPU {cpu}, and is turned off"),
                false => format!("warning: CPU {sibling} shares a core with CPU {cpu}, and cannot be turned off; choose another `cpu`"),
            });
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_siblings_of_the_isolated_cpu_are_turned_off() {
        for (siblings, off) in [("3", None), ("2-3", Some(2)), ("3,7", Some(7)), ("0,3", None)] {
            let cpus = tempfile::tempdir().unwrap();
            let file = |name: &str| cpus.path().join(name);
            (0..8).for_each(|cpu| fs::create_dir_all(file(&format!("cpu{cpu}/topology"))).unwrap());
            fs::write(file("isolated"), "3\n").unwrap();
            fs::write(file("cpu3/topology/thread_siblings_list"), format!("{siblings}\n")).unwrap();
            let lines = stop_siblings_in(cpus.path());
            let written: Vec<_> = (0..8).filter(|cpu| file(&format!("cpu{cpu}/online")).exists()).collect();
            assert_eq!(written, Vec::from_iter(off));
            assert_eq!(lines.iter().any(|line| line.starts_with("warning")), siblings == "0,3");
        }
    }
}
