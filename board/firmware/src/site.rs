//! Where the firmware finds itself: in an image, on partitions, or as a service, in a folder of files.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::bytes::hex;
use crate::console::say;
use crate::error::{about, refusal};
use crate::process::now;
use crate::update::PublicKey;

/// At the root of an image's initramfs and of its boot partition, or in a service's folder.
pub const SETTINGS_FILE: &str = "tickwell.json";
/// In a service's folder: a socket that speaks the serial protocol.
pub const SOCKET_FILE: &str = "link.sock";
/// The names of a service's files, in the order that [`Slots::open`](super::update::Slots::open) takes them.
pub const PARTS: [&str; 5] = ["choice", "app-a", "app-b", "state", "undo"];
/// The program that serves the filesystem and the assistant, beside the settings on a board that has a volume.
pub const KNOWLEDGE_PROGRAM: &str = "tickwell-firmware-knowledge";
/// The parts that it is given: the first, or all.
pub const KNOWLEDGE_PARTS: [&str; 3] = ["fs", "model", "assistant"];
/// This and the name of a part make a partition's label.
pub const PARTITION_PREFIX: &str = "tickwell-";

const VERSION: u32 = 1;
const DISK_POLL: Duration = Duration::from_millis(10);
const DISK_REMINDER: Duration = Duration::from_secs(5);
/// Where a disk with a GPT has its GUID.
const DISK_GUID_AT: u64 = 512 + 56;

/// What the firmware is told about its board. `docs/formats/image.md` has each key.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs, reason = "the manual has them")]
pub struct Settings {
    version: u32,
    pub board: String,
    pub key: PublicKey,
    pub link: Option<PathBuf>,
    pub baud: u32,
    pub watchdog: Option<PathBuf>,
    pub hang_seconds: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub modules: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disk: Option<String>,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub knowledge_parts: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl Settings {
    /// Settings that name no device.
    pub fn new(board: &str, key: PublicKey) -> Self {
        let (link, watchdog, modules, disk) = (None, None, Vec::new(), None);
        Self {
            version: VERSION,
            board: board.into(),
            key,
            link,
            baud: 115_200,
            watchdog,
            hang_seconds: 10,
            modules,
            disk,
            knowledge_parts: 0,
        }
    }

    /// From the bytes of a settings file.
    pub fn parse(bytes: &[u8]) -> io::Result<Self> {
        let json: serde_json::Value =
            serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))?;
        if json["version"] != VERSION {
            return Err(refusal(format!(
                "its version is {}, and not {VERSION}; upgrade tickwell",
                json["version"]
            )));
        }
        let settings: Self = serde_json::from_value(json)?;
        match settings.hang_seconds {
            1..=600 => Ok(settings),
            _ => Err(refusal("`hang_seconds` must be from 1 to 600")),
        }
    }

    /// The bytes of a settings file.
    pub fn to_json(&self) -> io::Result<Vec<u8>> {
        Ok((serde_json::to_string_pretty(self)? + "\n").into())
    }

    /// From the settings file in `folder`.
    pub fn read(folder: &Path) -> io::Result<Self> {
        let path = folder.join(SETTINGS_FILE);
        fs::read(&path).and_then(|bytes| Self::parse(&bytes)).map_err(about(path.display()))
    }

    pub(super) fn of_image() -> io::Result<Self> {
        Self::read(Path::new("/"))
    }
}

/// Whether the root is an image's initramfs. PID 1 of a container is not in one.
pub(super) fn is_image() -> bool {
    Settings::of_image().is_ok_and(|settings| settings.disk.is_some()) && Path::new("/init").exists()
}

pub(super) struct Site {
    pub(super) settings: Settings,
    /// A path for each of [`PARTS`].
    pub(super) parts: [PathBuf; 5],
    /// One for each of [`KNOWLEDGE_PARTS`] that the board serves.
    pub(super) knowledge: Vec<PathBuf>,
    /// Where the settings and the other programs are. It is the working folder.
    pub(super) folder: PathBuf,
    /// For sockets and traces.
    pub(super) scratch: PathBuf,
    pub(super) socket: Option<PathBuf>,
    /// What the first tick is timed from, and when that started.
    pub(super) origin: Option<(&'static str, Duration)>,
    /// Keeps a second supervisor out of a folder.
    _lock: Option<File>,
}

impl Site {
    /// Waits for the disk, for as long as it takes.
    pub(super) fn of_image(started: Option<Duration>) -> io::Result<Self> {
        let (settings, mut reminded) = (Settings::of_image()?, now());
        let (parts, knowledge) = loop {
            if let Some(parts) =
                partitions(Path::new("/"), settings.disk.as_deref(), settings.knowledge_parts)
            {
                break parts;
            }
            if now() - reminded > DISK_REMINDER {
                say!(
                    "waiting for the disk that this image is on; its driver must be among the profile's `modules`"
                );
                reminded = now();
            }
            std::thread::sleep(DISK_POLL);
        };
        let origin = started.map(|started| ("PID 1", started));
        Ok(Self {
            settings,
            parts,
            knowledge,
            folder: "/".into(),
            scratch: "/run".into(),
            socket: None,
            origin,
            _lock: None,
        })
    }

    /// Moves into the folder, so that the paths of its sockets are short.
    pub(super) fn of_folder(folder: &Path, started: Duration) -> io::Result<Self> {
        let settings = Settings::read(folder)?;
        let lock = File::open(folder)?;
        lock.try_lock().map_err(|_| refusal(format!("{} is in use by another process", folder.display())))?;
        std::env::set_current_dir(folder)?;
        let scratch = std::env::var_os("RUNTIME_DIRECTORY").map_or("run".into(), PathBuf::from);
        DirBuilder::new().recursive(true).mode(0o700).create(&scratch).map_err(about(scratch.display()))?;
        let (parts, socket) = (PARTS.map(PathBuf::from), Some(SOCKET_FILE.into()));
        let knowledge = KNOWLEDGE_PARTS
            .iter()
            .take(settings.knowledge_parts)
            .map(std::path::absolute)
            .collect::<io::Result<_>>()?;
        Ok(Self {
            settings,
            parts,
            knowledge,
            folder: std::env::current_dir()?,
            scratch,
            socket,
            origin: Some(("the service", started)),
            _lock: Some(lock),
        })
    }

    /// Whether there is a network to bring up, or a fleet to join.
    pub(super) fn has_net(&self) -> bool {
        self.folder.join(crate::net::NET_SETTINGS_FILE).exists()
    }

    pub(super) fn slot(&self, index: usize) -> &Path {
        &self.parts[1 + index]
    }

    pub(super) fn state(&self) -> &Path {
        &self.parts[3]
    }
}

/// The device of each of [`PARTS`], and of so many of [`KNOWLEDGE_PARTS`], all on one disk with that GUID.
/// Other disks may hold other images, or this one.
fn partitions(
    root: &Path,
    wanted: Option<&str>,
    knowledge_parts: usize,
) -> Option<([PathBuf; 5], Vec<PathBuf>)> {
    let property = |device: &Path, key: &str| {
        let text = fs::read_to_string(device.join("uevent")).ok()?;
        text.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix('=')?.to_owned()))
    };
    let node = |device: &Path| Some(root.join("dev").join(property(device, "DEVNAME")?));
    let guid = |device: &Path| {
        let mut guid = [0; 16];
        File::open(node(device)?).ok()?.read_exact_at(&mut guid, DISK_GUID_AT).ok().map(|()| hex(&guid))
    };
    let mut labelled: Vec<(PathBuf, String, PathBuf)> = Vec::new();
    for entry in fs::read_dir(root.join("sys/class/block")).ok()?.flatten() {
        let device = entry.path();
        let label = property(&device, "PARTNAME").filter(|label| label.starts_with(PARTITION_PREFIX));
        if let (Some(label), Ok(disk)) = (label, device.join("..").canonicalize()) {
            labelled.push((disk, label, device));
        }
    }
    labelled.sort();
    let (ours, ..) = labelled.iter().find(|(disk, ..)| guid(disk.as_path()).as_deref() == wanted)?;
    let find = |part: &&str| {
        let name = format!("{PARTITION_PREFIX}{part}");
        let (.., device) = labelled.iter().find(|(disk, label, _)| disk == ours && *label == name)?;
        node(device.as_path()).filter(|node| node.exists())
    };
    let nodes: Vec<_> = PARTS.iter().map(find).collect::<Option<_>>()?;
    let knowledge: Vec<_> = KNOWLEDGE_PARTS.iter().take(knowledge_parts).map(find).collect::<Option<_>>()?;
    Some((nodes.try_into().ok()?, knowledge))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_partitions_are_found_by_their_labels_and_all_on_one_disk() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        fs::create_dir_all(root.join("sys/class/block")).unwrap();
        fs::create_dir(root.join("dev")).unwrap();
        // Two hold the same image, and the last one's partitions have not all appeared yet.
        for (disk, byte, count) in [("sda", 1, 5), ("sdc", 2, 5), ("sdb", 2, 5), ("sdd", 3, 4)] {
            let folder = root.join("sys").join(disk);
            for (number, part) in (2..).zip(PARTS).take(count) {
                let name = format!("{disk}{number}");
                let (device, link) = (folder.join(&name), root.join("sys/class/block").join(&name));
                fs::create_dir_all(&device).unwrap();
                fs::write(device.join("uevent"), format!("DEVNAME={name}\nPARTNAME=tickwell-{part}\n"))
                    .unwrap();
                std::os::unix::fs::symlink(device, link).unwrap();
                fs::write(root.join("dev").join(name), []).unwrap();
            }
            fs::write(folder.join("uevent"), format!("DEVNAME={disk}\n")).unwrap();
            fs::write(root.join("dev").join(disk), [byte; 1024]).unwrap();
        }
        let find = |byte: u8| partitions(root, Some(&hex(&[byte; 16])), 0).map(|(parts, _)| parts);
        let all_of =
            |disk: &str| Some([2, 3, 4, 5, 6].map(|number| root.join(format!("dev/{disk}{number}"))));
        assert_eq!([find(1), find(2), find(3), find(4)], [all_of("sda"), all_of("sdb"), None, None]);
        assert_eq!(partitions(root, Some(&hex(&[1; 16])), 1), None);
    }
}
