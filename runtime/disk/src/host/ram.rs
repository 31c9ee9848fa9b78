//! Asking for memory before taking it. Linux grants more than it has, and kills whoever then touches too much.

use std::path::Path;
use std::{fs, io, ptr};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

/// Less than this is not worth reading the kernel's counts for.
const NOTABLE_BYTES: u64 = 8 << 20;

/// An error of kind `OutOfMemory`, which names the amount, unless this process can take `bytes` more.
pub fn check(bytes: u64) -> io::Result<()> {
    let needs = format!("it needs {} MiB of memory", bytes.div_ceil(1 << 20));
    let refuse = |why: String| Err(io::Error::new(io::ErrorKind::OutOfMemory, format!("{needs}, {why}")));
    if let Some(free) = (bytes >= NOTABLE_BYTES).then(available).flatten().filter(|&free| free < bytes) {
        return refuse(format!("and {} MiB are free", free >> 20));
    }
    // Mapping touches nothing, and finds any limit on the address space. The allocator might end the process.
    let (length, access) =
        (bytes.max(1).try_into().unwrap_or(usize::MAX), ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: a new anonymous mapping overlaps nothing, and this one is gone before anything can use it.
    let probe = unsafe {
        mmap_anonymous(ptr::null_mut(), length, access, MapFlags::PRIVATE).and_then(|at| munmap(at, length))
    };
    probe.or_else(|_| refuse("which is more than this process may take".into()))
}

/// The number after `key` in a file of the kernel's.
fn number(path: impl AsRef<Path>, key: &str) -> Option<u64> {
    let text = fs::read_to_string(path).ok()?;
    text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
}

/// The least room that the machine, or any control group around this process, has left.
pub fn available() -> Option<u64> {
    let machine = number("/proc/meminfo", "MemAvailable:").map(|kib| kib << 10);
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let rooms = HIERARCHIES.iter().flat_map(|hierarchy| {
        let own = groups.lines().find_map(|line| line.split_once(':')?.1.strip_prefix(hierarchy.controller));
        own.into_iter().flat_map(|own| Path::new(own).ancestors()).filter_map(|group| hierarchy.room(group))
    });
    rooms.chain(machine).min()
}

/// Where one version of control groups keeps its counts of memory.
struct Hierarchy {
    /// What comes between the number and the group in a line of /proc/self/cgroup.
    controller: &'static str,
    root: &'static str,
    limit: &'static str,
    used: &'static str,
    /// The keys in memory.stat of the page cache, which gives way.
    cached: [&'static str; 2],
}

const HIERARCHIES: [Hierarchy; 2] = [
    Hierarchy {
        controller: ":/",
        root: "/sys/fs/cgroup",
        limit: "memory.max",
        used: "memory.current",
        cached: ["active_file ", "inactive_file "],
    },
    Hierarchy {
        controller: "memory:/",
        root: "/sys/fs/cgroup/memory",
        limit: "memory.limit_in_bytes",
        used: "memory.usage_in_bytes",
        cached: ["total_active_file ", "total_inactive_file "],
    },
];

impl Hierarchy {
    fn room(&self, group: &Path) -> Option<u64> {
        let count = |file, key| number(Path::new(self.root).join(group).join(file), key);
        let (limit, used) = (count(self.limit, "")?, count(self.used, "")?);
        let cached = self.cached.into_iter().filter_map(|key| count("memory.stat", key));
        Some(limit.saturating_add(cached.sum()).saturating_sub(used))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_room_in_a_group_counts_its_page_cache_as_free() {
        for Hierarchy { limit, used, cached: [active, inactive], .. } in HIERARCHIES {
            let group = tempfile::tempdir().unwrap();
            let stat = format!("anon 7\n{inactive}20\n{active}3\n");
            for (file, text) in [(limit, "1000\n"), (used, "900\n"), ("memory.stat", &stat)] {
                fs::write(group.path().join(file), text).unwrap();
            }
            let rooms: Vec<_> = HIERARCHIES.iter().filter_map(|kind| kind.room(group.path())).collect();
            assert_eq!(rooms, [123]);
        }
    }
}
