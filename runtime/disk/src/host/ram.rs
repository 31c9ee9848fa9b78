//! Asking for memory before taking it. Linux grants more than it has, and kills whoever then touches too much.

use std::path::Path;
use std::{fs, io};

/// Less than this is not worth reading the kernel's counts for.
const NOTABLE_BYTES: u64 = 8 << 20;

/// An error of kind `OutOfMemory`, which names the amount, unless this process can take `bytes` more.
pub fn check(bytes: u64) -> io::Result<()> {
    let needs = format!("it needs {} MiB of memory", bytes.div_ceil(1 << 20));
    let refuse = |why: String| Err(io::Error::new(io::ErrorKind::OutOfMemory, format!("{needs}, {why}")));
    if let Some(free) = (bytes >= NOTABLE_BYTES).then(available).flatten().filter(|&free| free < bytes) {
        return refuse(format!("and {} MiB are free", free >> 20));
    }
    // Reserving touches nothing, and finds any limit on the address space.
    let mut probe = Vec::<u8>::new();
    if probe.try_reserve_exact(bytes.try_into().unwrap_or(usize::MAX)).is_err() {
        return refuse("which is more than this process may take".into());
    }
    std::hint::black_box(probe);
    Ok(())
}

/// The number after `key` in a file of the kernel's.
fn number(path: impl AsRef<Path>, key: &str) -> Option<u64> {
    let text = fs::read_to_string(path).ok()?;
    text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
}

/// The least room that the machine, or any control group around this process, has left.
fn available() -> Option<u64> {
    let machine = number("/proc/meminfo", "MemAvailable:").map(|kib| kib << 10);
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let room = |group: &Path| {
        let folder = Path::new("/sys/fs/cgroup").join(group);
        let (limit, used) =
            (number(folder.join("memory.max"), "")?, number(folder.join("memory.current"), "")?);
        // The page cache gives way.
        let cached = ["active_file ", "inactive_file "].map(|key| number(folder.join("memory.stat"), key));
        Some((limit + cached.into_iter().flatten().sum::<u64>()).saturating_sub(used))
    };
    Path::new(own).ancestors().filter_map(room).chain(machine).min()
}
