//! The board's settings that bear on a deadline. Nothing here changes any.

use std::path::Path;
use std::{fs, thread};

use rustix::process::{Resource, getrlimit};
use tickwell_log::trace::Finding;

use crate::options::DEFAULT_PRIORITY;
use crate::sys::sched::{self, parse_cpus};

const CPUS: &str = "/sys/devices/system/cpu";
/// An idle state that takes longer to leave eats most of the default spin.
const QUICK_IDLE_US: u64 = 20;
/// Clocks that the vDSO reads without a system call.
const QUICK_CLOCKS: [&str; 4] = ["tsc", "arch_sys_counter", "kvm-clock", "hyperv_clocksource_tsc_page"];
const CAP_IPC_LOCK: u32 = 14;

fn finding(name: &str, (ok, found): (Option<bool>, String), remedy: impl Into<String>) -> Finding {
    Finding { name: name.into(), found, ok, remedy: remedy.into() }
}

/// The CPU that a run takes unless it is told another.
pub fn tick_cpu() -> usize {
    sched::isolated_cpus().pop().or(sched::allowed_cpus().pop()).unwrap_or(0)
}

/// The settings, for a tick thread on `cpu` at `priority`, or at the defaults.
pub fn survey(cpu: Option<usize>, priority: Option<u8>) -> Vec<Finding> {
    let (board, priority) = (
        Board { root: Path::new("/"), cpu: cpu.unwrap_or_else(tick_cpu) },
        priority.unwrap_or(DEFAULT_PRIORITY),
    );
    let mut findings = board.findings();
    findings.extend([
        finding("priority_limit", may_take(priority), format!("grant CAP_SYS_NICE, or raise `ulimit -r` to {priority}")),
        finding("memory_lock_limit", board.may_lock(), "grant CAP_IPC_LOCK, or set `ulimit -l unlimited`"),
        finding(
            "io_uring",
            io_uring(),
            "set the sysctl kernel.io_uring_disabled to 0, or allow io_uring in the container; the store is as safe without it",
        ),
    ]);
    findings
}

/// Whether a setting is good, and what it is.
type Found = (Option<bool>, String);

fn unknown(why: &str) -> Found {
    (None, why.into())
}

/// A thread that ends at once tries, since limits, capabilities and control groups all have a say.
fn may_take(priority: u8) -> Found {
    match thread::Builder::new().spawn(move || sched::set_fifo(priority)).map(thread::JoinHandle::join) {
        Ok(Ok(Ok(()))) => (Some(true), format!("SCHED_FIFO {priority} is allowed")),
        Ok(Ok(Err(error))) => (Some(false), format!("SCHED_FIFO {priority} is refused: {error}")),
        _ => unknown("no thread could be started to try"),
    }
}

fn io_uring() -> Found {
    match tickwell_disk::probe_io_uring() {
        Ok(_) => (Some(true), "available".into()),
        Err(error) => (Some(false), format!("not available: {error}")),
    }
}

struct Board<'a> {
    /// Where /proc and /sys are.
    root: &'a Path,
    cpu: usize,
}

impl Board<'_> {
    fn findings(&self) -> Vec<Finding> {
        let cpu = self.cpu;
        let boot = |option: String| format!("add `{option}` to the kernel's command line");
        vec![
            finding(
                "preempt_rt",
                self.kernel(),
                "boot a PREEMPT_RT kernel, such as Debian's linux-image-rt packages",
            ),
            finding(
                "isolated_core",
                self.listed("isolated", "isolated"),
                boot(format!("isolcpus=managed_irq,domain,{cpu}")),
            ),
            finding(
                "nohz_full",
                self.listed("nohz_full", "free of the scheduler's tick"),
                boot(format!("nohz_full={cpu} rcu_nocbs={cpu}")) + ", on a kernel with CONFIG_NO_HZ_FULL",
            ),
            finding(
                "irq_affinity",
                self.interrupts(),
                format!(
                    "add `irqaffinity=` with the CPUs other than {cpu} to the kernel's command line, and stop irqbalance"
                ),
            ),
            finding(
                "governor",
                self.governor(),
                format!("write `performance` to {CPUS}/cpu{cpu}/cpufreq/scaling_governor"),
            ),
            finding(
                "idle_states",
                self.idle_states(),
                format!("write {QUICK_IDLE_US} to {CPUS}/cpu{cpu}/power/pm_qos_resume_latency_us"),
            ),
            finding(
                "sibling_threads",
                self.siblings(),
                boot("nosmt".into()) + ", or isolate the siblings too",
            ),
            finding("rt_throttling", self.throttling(), "set the sysctl kernel.sched_rt_runtime_us to -1"),
            finding(
                "page_compaction",
                self.compaction(),
                "set the sysctl vm.compact_unevictable_allowed to 0",
            ),
            finding(
                "clock_source",
                self.clock(),
                "use the CPU's own counter, as with `clocksource=tsc` on x86-64",
            ),
            finding("bare_metal", self.hypervisor(), "measure on the board itself"),
        ]
    }

    fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.root.join(path.trim_start_matches('/'))).ok().map(|text| text.trim().into())
    }

    fn own(&self, name: &str) -> Option<String> {
        self.read(&format!("{CPUS}/cpu{}/{name}", self.cpu))
    }

    fn kernel(&self) -> Found {
        let Some(version) = self.read("/proc/sys/kernel/version") else {
            return unknown("/proc is not mounted");
        };
        let is_rt =
            self.read("/sys/kernel/realtime").as_deref() == Some("1") || version.contains("PREEMPT_RT");
        let release = self.read("/proc/sys/kernel/osrelease").unwrap_or_default();
        (Some(is_rt), format!("Linux {release} {} PREEMPT_RT", if is_rt { "with" } else { "without" }))
    }

    fn listed(&self, list: &str, quality: &str) -> Found {
        let is_listed =
            parse_cpus(&self.read(&format!("{CPUS}/{list}")).unwrap_or_default()).contains(&self.cpu);
        (Some(is_listed), format!("CPU {} is {}{quality}", self.cpu, if is_listed { "" } else { "not " }))
    }

    fn interrupts(&self) -> Found {
        let Ok(lines) = fs::read_dir(self.root.join("proc/irq")) else {
            return unknown("/proc/irq cannot be read");
        };
        let mut devices = Vec::new();
        for line in lines.flatten().map(|entry| entry.path()) {
            let list = |name| fs::read_to_string(line.join(name)).ok().filter(|list| !list.trim().is_empty());
            let cpus =
                list("effective_affinity_list").or_else(|| list("smp_affinity_list")).unwrap_or_default();
            if parse_cpus(&cpus).contains(&self.cpu) {
                // A line has a folder for each device that uses it.
                let handlers =
                    fs::read_dir(&line).into_iter().flatten().flatten().filter(|entry| entry.path().is_dir());
                devices.extend(handlers.map(|entry| entry.file_name().to_string_lossy().into_owned()));
            }
        }
        devices.sort();
        let (cpu, shown) = (self.cpu, devices[..devices.len().min(3)].join(", "));
        match devices.len() {
            0 => (Some(true), format!("no device interrupts CPU {cpu}")),
            1..=3 => (Some(false), format!("CPU {cpu} takes the interrupts of {shown}")),
            count => {
                (Some(false), format!("CPU {cpu} takes the interrupts of {shown} and {} more", count - 3))
            }
        }
    }

    fn governor(&self) -> Found {
        match self.own("cpufreq/scaling_governor") {
            Some(governor) => (Some(governor == "performance"), governor),
            None => unknown("the kernel does not set this CPU's frequency"),
        }
    }

    fn idle_states(&self) -> Found {
        let field = |state: usize, name| self.own(&format!("cpuidle/state{state}/{name}"));
        let states: Vec<_> = (0..)
            .map_while(|state| {
                Some((field(state, "latency")?.parse::<u64>().ok()?, field(state, "name")?, state))
            })
            .collect();
        if states.is_empty() {
            return unknown("the kernel lists no idle states");
        }
        let allowed_us = match self.own("power/pm_qos_resume_latency_us").as_deref() {
            Some("n/a") => 0,
            limit => limit.and_then(|limit| limit.parse().ok()).filter(|&us| us > 0).unwrap_or(u64::MAX),
        };
        let used = |(us, _, state): &(u64, String, usize)| {
            *us <= allowed_us && field(*state, "disable").as_deref() != Some("1")
        };
        match states.into_iter().filter(used).max() {
            Some((us, name, _)) => {
                (Some(us <= QUICK_IDLE_US), format!("the deepest in use, {name}, takes {us} µs to leave"))
            }
            None => (Some(true), "none is in use".into()),
        }
    }

    fn siblings(&self) -> Found {
        let Some(list) = self.own("topology/thread_siblings_list") else {
            return unknown("the kernel does not say");
        };
        let isolated = parse_cpus(&self.read(&format!("{CPUS}/isolated")).unwrap_or_default());
        match parse_cpus(&list).into_iter().find(|cpu| *cpu != self.cpu && !isolated.contains(cpu)) {
            Some(other) => (Some(false), format!("CPU {} shares its core with CPU {other}", self.cpu)),
            None => (Some(true), format!("CPU {} shares its core with no busy CPU", self.cpu)),
        }
    }

    fn throttling(&self) -> Found {
        let sysctl = |name| self.read(&format!("/proc/sys/kernel/sched_rt_{name}_us"))?.parse::<i64>().ok();
        match sysctl("runtime").zip(sysctl("period")) {
            Some((runtime, period)) if (0..period).contains(&runtime) => (
                Some(false),
                format!("real-time threads may run for {} of every {} ms", runtime / 1000, period / 1000),
            ),
            Some(_) => (Some(true), "off".into()),
            None => unknown("the kernel does not say"),
        }
    }

    fn compaction(&self) -> Found {
        match self.read("/proc/sys/vm/compact_unevictable_allowed").as_deref() {
            Some("1") => (Some(false), "the kernel may move locked pages, which then fault".into()),
            _ => (Some(true), "locked pages stay where they are".into()),
        }
    }

    fn clock(&self) -> Found {
        match self.read("/sys/devices/system/clocksource/clocksource0/current_clocksource") {
            Some(name) if QUICK_CLOCKS.contains(&name.as_str()) => (Some(true), name),
            Some(name) => (Some(false), format!("{name}, which may take a system call to read")),
            None => unknown("the kernel does not say"),
        }
    }

    /// Only x86-64 has a flag for it.
    fn hypervisor(&self) -> Found {
        let info = self.read("/proc/cpuinfo").unwrap_or_default();
        match info.lines().find(|line| line.starts_with("flags")).map(|flags| flags.contains(" hypervisor")) {
            Some(true) => {
                (Some(false), "a virtual machine, whose host can take the core away at any time".into())
            }
            Some(false) => (Some(true), "no hypervisor".into()),
            None => unknown("the CPU does not say"),
        }
    }

    fn may_lock(&self) -> Found {
        let status = self.read("/proc/self/status").unwrap_or_default();
        let mask = status
            .lines()
            .find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
        match getrlimit(Resource::Memlock).current {
            _ if mask.is_some_and(|mask| mask >> CAP_IPC_LOCK & 1 == 1) => {
                (Some(true), "CAP_IPC_LOCK is granted".into())
            }
            None => (Some(true), "unlimited".into()),
            // A gigabyte is more than the command and any app that suits one core.
            Some(bytes) => (Some(bytes >= 1 << 30), format!("{} KiB may be locked", bytes >> 10)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each file, as a desktop has it and as a tuned board does.
    const FILES: [(&str, &str, &str); 19] = [
        ("proc/sys/kernel/version", "#1 SMP PREEMPT_DYNAMIC", "#1 SMP PREEMPT_RT"),
        ("sys/devices/system/cpu/isolated", "", "2-3"),
        ("sys/devices/system/cpu/nohz_full", "(null)", "3"),
        ("proc/irq/9/effective_affinity_list", "3", "0"),
        ("proc/irq/9/smp_affinity_list", "0-3", "0-3"),
        ("proc/irq/9/eth0/file", "", ""),
        ("proc/irq/10/smp_affinity_list", "0-3", "0-3"),
        ("sys/devices/system/cpu/cpu3/cpufreq/scaling_governor", "schedutil", "performance"),
        ("sys/devices/system/cpu/cpu3/cpuidle/state0/name", "C1", "C1"),
        ("sys/devices/system/cpu/cpu3/cpuidle/state0/latency", "2", "2"),
        ("sys/devices/system/cpu/cpu3/cpuidle/state1/name", "C6", "C6"),
        ("sys/devices/system/cpu/cpu3/cpuidle/state1/latency", "170", "170"),
        ("sys/devices/system/cpu/cpu3/power/pm_qos_resume_latency_us", "0", "20"),
        ("sys/devices/system/cpu/cpu3/topology/thread_siblings_list", "2-3", "2-3"),
        ("proc/sys/kernel/sched_rt_runtime_us", "950000", "-1"),
        ("proc/sys/kernel/sched_rt_period_us", "1000000", "1000000"),
        ("proc/sys/vm/compact_unevictable_allowed", "1", "0"),
        ("sys/devices/system/clocksource/clocksource0/current_clocksource", "hpet", "tsc"),
        ("proc/cpuinfo", "flags : sse hypervisor avx", "flags : sse avx"),
    ];

    #[test]
    fn every_setting_is_bad_on_a_desktop_and_good_on_a_tuned_board() {
        for is_tuned in [false, true] {
            let root = tempfile::tempdir().unwrap();
            for (name, desktop, tuned) in FILES {
                let path = root.path().join(name);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, format!("{}\n", if is_tuned { tuned } else { desktop })).unwrap();
            }
            let findings = Board { root: root.path(), cpu: 3 }.findings();
            findings.iter().for_each(|finding| assert_eq!(finding.ok, Some(is_tuned), "{finding:?}"));
            let words: String = findings.into_iter().map(|finding| finding.found).collect();
            assert_eq!(["of eth0", "C6, takes 170 µs"].map(|part| words.contains(part)), [!is_tuned; 2]);
        }
    }
}
