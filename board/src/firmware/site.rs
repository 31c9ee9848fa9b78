//! Where the firmware finds itself: in an image, on partitions, or as a service, in a folder of files.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::console::say;
use super::update::PublicKey;
use super::{about, hex, now, refusal};

/// At the root of an image's initramfs and of its boot partition, or in a service's folder.
pub const SETTINGS_FILE: &str = "tickwell.json";
/// In a service's folder: a socket that speaks the serial protocol.
pub const SOCKET_FILE: &str = "link.sock";
/// The names of a service's files, in the order that [`Slots::open`](super::update::Slots::open) takes them.
pub const PARTS: [&str; 5] = ["choice", "app-a", "app-b", "state", "undo"];
/// This and the name of a part make a partition's label.
pub const PARTITION_PREFIX: &str = "tickwell-";

const VERSION: u32 = 1;
const DISK_POLL: Duration = Duration::from_millis(10);
const DISK_REMINDER: Duration = Duration::from_secs(5);
/// Where a disk with a GPT has its GUID.
const DISK_GUID_AT: u64 = 512 + 56;

/// What the firmware is told about its board. `docs/image-format.md` has each key.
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
        let parts = loop {
            let found = PARTS.map(|part| partition(Path::new("/"), settings.disk.as_deref(), part));
            if found.iter().all(Option::is_some) {
                break found.map(Option::unwrap_or_default);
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
        Ok(Self { settings, parts, scratch: "/run".into(), socket: None, origin, _lock: None })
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
        Ok(Self {
            settings,
            parts,
            scratch,
            socket,
            origin: Some(("the service", started)),
            _lock: Some(lock),
        })
    }

    pub(super) fn slot(&self, index: usize) -> &Path {
        &self.parts[1 + index]
    }

    pub(super) fn state(&self) -> &Path {
        &self.parts[3]
    }
}

/// The device with a part's label on the disk with that GUID. Another disk may hold another image.
fn partition(root: &Path, disk: Option<&str>, part: &str) -> Option<PathBuf> {
    let property = |device: &Path, key: &str| {
        let text = fs::read_to_string(device.join("uevent")).ok()?;
        text.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix('=')?.to_owned()))
    };
    let node = |device: &Path| Some(root.join("dev").join(property(device, "DEVNAME")?));
    let guid = |device: &Path| {
        let mut guid = [0; 16];
        File::open(node(device)?).ok()?.read_exact_at(&mut guid, DISK_GUID_AT).ok().map(|()| hex(&guid))
    };
    let devices = fs::read_dir(root.join("sys/class/block")).ok()?.flatten().map(|entry| entry.path());
    let labelled =
        |device: &PathBuf| property(device, "PARTNAME") == Some(format!("{PARTITION_PREFIX}{part}"));
    let mut ours = devices.filter(labelled).filter(|device| guid(&device.join("..")).as_deref() == disk);
    node(&ours.next()?).filter(|node| node.exists())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_is_found_by_its_label_on_the_right_disk() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        fs::create_dir_all(root.join("sys/class/block")).unwrap();
        fs::create_dir(root.join("dev")).unwrap();
        for (disk, byte) in [("sda", 1), ("sdb", 2)] {
            let (folder, name) = (root.join("sys").join(disk), format!("{disk}5"));
            fs::create_dir_all(folder.join(&name)).unwrap();
            fs::write(folder.join("uevent"), format!("DEVNAME={disk}\n")).unwrap();
            fs::write(
                folder.join(&name).join("uevent"),
                format!("DEVNAME={name}\nPARTNAME=tickwell-state\n"),
            )
            .unwrap();
            std::os::unix::fs::symlink(folder.join(&name), root.join("sys/class/block").join(&name)).unwrap();
            fs::write(root.join("dev").join(disk), [byte; 1024]).unwrap();
            fs::write(root.join("dev").join(name), []).unwrap();
        }
        let find = |byte, part| partition(root, Some(&hex(&[byte; 16])), part);
        assert_eq!(find(1, "state"), Some(root.join("dev/sda5")));
        assert_eq!(find(2, "state"), Some(root.join("dev/sdb5")));
        assert_eq!((find(3, "state"), find(1, "undo")), (None, None));
    }
}
