//! What the kernel says of a disk that is about to be erased.

use std::fs;
use std::path::{Path, PathBuf};

/// Mounts that make a disk the system's.
const SYSTEM_MOUNTS: [&str; 7] = ["/", "/boot", "/boot/efi", "/boot/firmware", "/usr", "/var", "/home"];

/// `/sys` and `/proc`, under a root that tests can replace.
pub struct Machine<'a>(pub &'a Path);

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().into()
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn name(device: &Path) -> String {
    device.file_name().unwrap_or_default().to_string_lossy().into()
}

/// The kernel writes a space in a path as `\040`.
fn unescaped(path: &str) -> String {
    path.replace("\\040", " ").replace("\\011", "\t").replace("\\134", "\\")
}

impl Machine<'_> {
    /// The make of the block device `major:minor`, or why it must not be flashed.
    pub fn vet_device(&self, number: &str) -> Result<String, String> {
        let unknown =
            |_| "the kernel does not describe it in /sys, so it cannot be shown to be unused".to_owned();
        let disk = self.0.join("sys/dev/block").join(number).canonicalize().map_err(unknown)?;
        if disk.join("partition").exists() {
            return Err(format!(
                "it is a partition; give the whole disk, /dev/{}",
                name(disk.parent().unwrap_or(&disk))
            ));
        }
        let uses = self.uses(&disk)?;
        if let Some((_, how)) = uses.iter().find(|(is_system, _)| *is_system) {
            return Err(format!("it is a system disk ({how}), and is never flashed"));
        }
        if let Some((_, how)) = uses.first() {
            return Err(format!("it is in use ({how}); unmount or close that first"));
        }
        match (read(disk.join("ro")).as_str(), read(disk.join("queue/logical_block_size")).as_str()) {
            ("1", _) => Err("it is read-only; check the card's switch".into()),
            (_, "512") => {
                let make =
                    ["vendor", "model", "name"].map(|part| read(disk.join("device").join(part))).join(" ");
                let kind =
                    if read(disk.join("removable")) == "1" { "a removable disk" } else { "a FIXED disk" };
                Ok([kind, make.trim()].join(", ").trim_end_matches(", ").into())
            }
            (_, bytes) => Err(format!("its sectors have {bytes} bytes, and an image needs 512")),
        }
    }

    /// Whether each use of a device, or of what is built on it, is the system's, and the use in words.
    fn uses(&self, device: &Path) -> Result<Vec<(bool, String)>, String> {
        let (number, node) = (read(device.join("dev")), format!("/dev/{}", name(device)));
        let mounts = fs::read_to_string(self.0.join("proc/self/mountinfo"));
        let mut uses = Vec::new();
        for mount in mounts.map_err(|_| "/proc is not mounted, so it cannot be shown to be unused")?.lines() {
            let words: Vec<_> = mount.split(' ').collect();
            // btrfs gives a number of its own, so the source is compared too.
            let source = words.iter().skip_while(|word| **word != "-").nth(2);
            if let Some(place) = words.get(4).filter(|_| words[2] == number || source == Some(&node.as_str()))
            {
                uses.push((
                    SYSTEM_MOUNTS.contains(place),
                    format!("{node} is mounted at {}", unescaped(place)),
                ));
            }
        }
        uses.extend(self.is_swap(&node).then(|| (true, format!("{node} is swap"))));
        for partition in
            entries(device).filter(|child| child.join("partition").exists() && !child.is_symlink())
        {
            uses.extend(self.uses(&partition)?);
        }
        for holder in entries(device.join("holders")) {
            uses.extend(self.uses(&holder)?);
            uses.push((false, format!("{node} is part of /dev/{}", name(&holder))));
        }
        Ok(uses)
    }

    fn is_swap(&self, path: &str) -> bool {
        read(self.0.join("proc/swaps"))
            .lines()
            .any(|line| line.split_whitespace().next().map(unescaped).as_deref() == Some(path))
    }

    /// Why the regular file at this absolute path must not be flashed, if it must not.
    pub fn vet_file(&self, path: &Path) -> Result<String, String> {
        let backs = |device: &PathBuf| Path::new(&read(device.join("loop/backing_file"))) == path;
        match entries(self.0.join("sys/block")).find(backs) {
            Some(device) => {
                Err(format!("it is in use as /dev/{}; unmount and detach that first", name(&device)))
            }
            None if self.is_swap(&path.to_string_lossy()) => {
                Err("it is the system's swap, and is never flashed".into())
            }
            None => Ok("a file".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn only_a_whole_disk_that_nothing_uses_may_be_flashed() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), text).unwrap();
        };
        let link = |from: String, to: String| {
            fs::create_dir_all(root.path().join(&from).parent().unwrap()).unwrap();
            symlink(root.path().join(to), root.path().join(from)).unwrap();
        };
        for (major, disk) in (1..).zip(["sda", "sdb", "sdc", "sdd", "sde", "sdf", "sdg", "sdh", "dm-0"]) {
            for (minor, folder) in
                [format!("sys/block/{disk}"), format!("sys/block/{disk}/{disk}1")].into_iter().enumerate()
            {
                write(&format!("{folder}/dev"), &format!("{major}:{minor}\n"));
                write(&format!("{folder}/{}", ["queue/logical_block_size", "partition"][minor]), "512\n");
                link(format!("sys/dev/block/{major}:{minor}"), folder);
            }
        }
        let mounts = "1 0 9:0 / / rw - ext4 /dev/mapper/root rw\n2 1 2:1 / /media/my\\040card rw shared:1 - vfat /dev/sdb1 rw\n\
                      3 1 0:35 / /home rw - btrfs /dev/sdc1 rw\n";
        write("proc/self/mountinfo", mounts);
        write("proc/swaps", "Filename Type\n/dev/sdd1 partition\n/swap\\040file file\n");
        link("sys/block/sda/sda1/holders/dm-0".into(), "sys/block/dm-0".into());
        write("sys/block/sde/ro", "1\n");
        write("sys/block/sdf/queue/logical_block_size", "4096\n");
        write("sys/block/sdg/removable", "1\n");
        write("sys/block/sdg/device/model", "Card Reader  \n");
        write("sys/block/loop3/loop/backing_file", "/images/a.img\n");

        let machine = Machine(root.path());
        let refusals = [
            ("1:0", "system disk (/dev/dm-0 is mounted at /)"),
            ("2:0", "in use (/dev/sdb1 is mounted at /media/my card)"),
            ("3:0", "system disk (/dev/sdc1 is mounted at /home)"),
            ("4:0", "system disk (/dev/sdd1 is swap)"),
            ("5:0", "read-only"),
            ("6:0", "4096"),
            ("7:1", "whole disk, /dev/sdg"),
            ("99:0", "does not describe it"),
        ];
        for (number, words) in refusals {
            assert!(
                machine.vet_device(number).unwrap_err().contains(words),
                "{:?}",
                machine.vet_device(number)
            );
        }
        assert_eq!(machine.vet_device("7:0").unwrap(), "a removable disk, Card Reader");
        assert_eq!(machine.vet_device("8:0").unwrap(), "a FIXED disk");
        assert!(machine.vet_file(Path::new("/images/a.img")).unwrap_err().contains("/dev/loop3"));
        assert!(machine.vet_file(Path::new("/swap file")).is_err());
        assert!(machine.vet_file(Path::new("/images/b.img")).is_ok());
    }
}
