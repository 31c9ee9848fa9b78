//! From a signed app to a disk image, or to a service's folder. Nothing here reads a clock or draws a lot.

use std::fs;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cpio::newc::{Builder, trailer};
use sha2::{Digest, Sha256};
use tickwell_firmware::update::{Package, Slots, Span};
use tickwell_firmware::{PARTS, SETTINGS_FILE, Settings, hex};
use tickwell_models::internal::units::{size_bytes, size_text};
use tickwell_runtime::internal::app;
use tickwell_runtime::{OnMismatch, Stepper};

use super::debian::Packages;
use super::disk::{self, BootFiles, Layout};
use super::kernel::Tree;
use super::preload::Preload;
use super::profile::{Boot, Profile};
use super::{MIB, firmware};
use crate::{Failure, Result, note};

// Files of the boot partition that `image boot` reads.
pub const PROFILE_FILE: &str = "board.toml";
pub const KERNEL_FILE: &str = "vmlinuz";
pub const INITRAMFS_FILE: &str = "initrd";
pub const CMDLINE_FILE: &str = "cmdline.txt";

const LEAST_PARTITION_BYTES: u64 = 4 * MIB;
const UNIT: &str = include_str!("../../../../board/profiles/tickwell.service");

/// What goes into an image besides the app.
#[derive(clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Image")]
pub struct Ingredients {
    /// A static firmware binary [default: built from this command's sources, and cached]
    #[arg(long, value_name = "FILE")]
    firmware: Option<PathBuf>,
    /// A kernel with its modules, as a .deb or a folder [default: the profile's, by apt]
    #[arg(long, value_name = "PATH")]
    kernel: Option<PathBuf>,
    /// systemd-boot, or a Raspberry Pi's boot files, as a .deb or a folder [default: Debian's, by apt]
    #[arg(long, value_name = "PATH")]
    loader: Option<PathBuf>,
    /// Fetch the newest packages, in place of those in the cache
    #[arg(long)]
    refresh: bool,
    /// The room in each app slot [default: twice the app, and at least 4MiB]
    #[arg(long, value_name = "SIZE", value_parser = size_bytes)]
    slot_size: Option<u64>,
    /// The room for the state [default: three times its store, and at least 4MiB]
    #[arg(long, value_name = "SIZE", value_parser = size_bytes)]
    state_size: Option<u64>,
    #[command(flatten)]
    preload: Preload,
}

pub struct Image {
    pub bytes: Vec<u8>,
    /// What it was made of, in words.
    pub contents: String,
}

impl Ingredients {
    /// The files that are read.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        [&self.firmware, &self.kernel, &self.loader].into_iter().flatten().cloned()
    }

    pub fn image(&self, profile: &Profile, package: &Package) -> Result<Image> {
        let bundle = package.bundle()?;
        let slot_bytes = room("--slot-size", self.slot_size, package.as_bytes().len() as u64, 2)?;
        let state_bytes = room("--state-size", self.state_size, store_bytes(&bundle)?, 3)?;
        let (volume, fs_bytes) = self.preload.volume()?;
        Layout::new(&BootFiles::new(), slot_bytes, state_bytes)?.with_fs(fs_bytes)?;

        let mut packages = Packages::new(profile.arch, self.refresh)?;
        let kernel = Tree::new(&packages.tree(self.kernel.as_deref(), &profile.kernel, "--kernel")?)?;
        let ((kernel_name, vmlinuz), modules) =
            (kernel.kernel(profile.arch)?, kernel.modules(&profile.modules)?);
        let cmdline = cmdline(profile, app(&bundle).tick.cpu.unwrap_or(profile.cpu));
        let mut files = self.loader_files(profile, &mut packages, &kernel, &cmdline)?;
        let firmware = firmware::find(profile.arch, self.firmware.as_deref())?;
        files.insert(KERNEL_FILE.into(), vmlinuz);
        files.insert(CMDLINE_FILE.into(), format!("{cmdline}\n").into());
        files.insert(PROFILE_FILE.into(), profile.text.clone().into());

        let sizes = [slot_bytes, state_bytes].map(u64::to_le_bytes).concat();
        let guid =
            guid(files.values().map(Vec::as_slice).chain([&firmware, package.as_bytes(), &sizes, &volume]));
        let mut settings = Settings::new(&profile.name, package.signer());
        (settings.link, settings.watchdog) = (profile.link.clone(), Some("/dev/watchdog0".into()));
        settings.baud = profile.baud.unwrap_or(settings.baud);
        settings.hang_seconds = profile.hang_seconds.unwrap_or(settings.hang_seconds);
        (settings.modules, settings.disk) =
            (modules.iter().map(|(name, _)| name.clone()).collect(), Some(hex(&guid)));
        let json = settings_text(&settings)?;
        files.insert(INITRAMFS_FILE.into(), initramfs(&firmware, &json, &modules)?);
        files.insert(SETTINGS_FILE.into(), json);

        let layout = Layout::new(&files, slot_bytes, state_bytes)?.with_fs(fs_bytes)?;
        let mut bytes = layout.image(guid, &files)?;
        install(&mut bytes, &layout, &settings, package)?;
        layout
            .1
            .iter()
            .for_each(|place| bytes[place.start as usize..][..volume.len()].copy_from_slice(&volume));
        let contents = format!(
            "{kernel_name}, {} modules, {} of firmware",
            modules.len(),
            size_text(firmware.len() as u64)
        );
        Ok(Image { bytes, contents })
    }

    fn loader_files(
        &self,
        profile: &Profile,
        packages: &mut Packages,
        kernel: &Tree,
        cmdline: &str,
    ) -> Result<BootFiles> {
        let name = if profile.boot == Boot::Uefi { "systemd-boot-efi" } else { "raspi-firmware" };
        let loader = Tree::new(&packages.tree(self.loader.as_deref(), &[name.into()], "--loader")?)?;
        let mut files = BootFiles::new();
        match profile.boot {
            Boot::Uefi => {
                let arch = profile.arch.pick("x64", "aa64");
                let entry = format!(
                    "title tickwell\nlinux /{KERNEL_FILE}\ninitrd /{INITRAMFS_FILE}\noptions {cmdline}\n"
                );
                files.insert(
                    format!("EFI/BOOT/BOOT{}.EFI", arch.to_uppercase()),
                    loader.read(&format!("systemd-boot{arch}.efi"))?,
                );
                files.insert("loader/loader.conf".into(), "timeout 0\neditor no\n".into());
                files.insert("loader/entries/tickwell.conf".into(), entry.into());
            }
            Boot::RaspberryPi => {
                for (tree, name) in
                    [(&loader, "start4.elf"), (&loader, "fixup4.dat"), (kernel, "bcm2711-rpi-4-b.dtb")]
                {
                    files.insert(name.into(), tree.read(name)?);
                }
                let config = format!(
                    "arm_64bit=1\nenable_uart=1\nupstream_kernel=1\nkernel={KERNEL_FILE}\ninitramfs {INITRAMFS_FILE}\n"
                );
                files.insert("config.txt".into(), config.into());
            }
        }
        Ok(files)
    }
}

/// The size of a partition that must hold `needed`, and by default holds it `times` over.
fn room(flag: &str, given: Option<u64>, needed: u64, times: u64) -> Result<u64> {
    match given {
        Some(given) if given < needed => {
            Err(Failure::new(format!("{flag} is too small: the app needs {needed} bytes")))
        }
        _ => Ok(given.unwrap_or(LEAST_PARTITION_BYTES.max(times * needed))),
    }
}

/// Measured, by making one.
fn store_bytes(bundle: &tickwell_runtime::Bundle) -> Result<u64> {
    let file = tempfile::NamedTempFile::new()?;
    Stepper::with_store(bundle, file.path(), OnMismatch::Refuse)?.finish()?;
    Ok(file.as_file().metadata()?.len())
}

fn cmdline(profile: &Profile, cpu: u32) -> String {
    let isolation = match cpu {
        0 => {
            note!("warning: CPU 0 runs the kernel's own work and is not isolated; set `cpu` to another");
            String::new()
        }
        _ => format!(" isolcpus=managed_irq,domain,{cpu} nohz_full={cpu} rcu_nocbs={cpu} irqaffinity=0"),
    };
    format!("quiet panic=5 oops=panic{isolation} {}", profile.cmdline).trim_end().into()
}

/// A hash of the parts, marked as a GUID of version 8.
fn guid<'a>(parts: impl Iterator<Item = &'a [u8]>) -> [u8; 16] {
    let hash = parts.fold(Sha256::new(), Sha256::chain_update).finalize();
    std::array::from_fn(|at| match at {
        7 => hash[at] & 0x0f | 0x80,
        8 => hash[at] & 0x3f | 0x80,
        _ => hash[at],
    })
}

fn settings_text(settings: &Settings) -> Result<Vec<u8>> {
    Ok((serde_json::to_string_pretty(settings)? + "\n").into())
}

fn initramfs(firmware: &[u8], settings: &[u8], modules: &[(String, Vec<u8>)]) -> io::Result<Vec<u8>> {
    const FOLDER: u32 = 0o040_755;
    const CHARACTER_DEVICE: u32 = 0o020_600;
    const FILE: u32 = 0o100_644;
    const PROGRAM: u32 = 0o100_755;
    let mut archive = Vec::new();
    let mut add = |entry: Builder, bytes: &[u8]| {
        let mut writer = entry.write(&mut archive, bytes.len() as u32);
        writer.write_all(bytes).and_then(|()| writer.finish().map(drop))
    };
    for name in ["dev", "modules", "proc", "run", "sys"] {
        add(Builder::new(name).mode(FOLDER), &[])?;
    }
    // Without a console, Rust opens /dev/null for its standard streams, and aborts if it cannot.
    for (name, major, minor) in [("dev/console", 5, 1), ("dev/null", 1, 3)] {
        add(Builder::new(name).mode(CHARACTER_DEVICE).rdev_major(major).rdev_minor(minor), &[])?;
    }
    add(Builder::new("init").mode(PROGRAM), firmware)?;
    add(Builder::new(SETTINGS_FILE).mode(FILE), settings)?;
    for (name, bytes) in modules {
        add(Builder::new(&format!("modules/{name}.ko")).mode(FILE), bytes)?;
    }
    trailer(archive)
}

/// Puts the app in slot A with the firmware's own code, which works on files.
fn install(image: &mut [u8], layout: &Layout, settings: &Settings, package: &Package) -> io::Result<()> {
    let (mut file, written) = (tempfile::tempfile()?, layout.0[1].start..layout.0[2].end);
    file.set_len(layout.len())?;
    disk::slots(&file, layout, settings)?.install(package)?;
    file.seek(io::SeekFrom::Start(written.start))?;
    file.read_exact(&mut image[written.start as usize..written.end as usize])
}

/// The slots in a service's folder.
pub fn folder_slots(folder: &Path, settings: &Settings, write: bool) -> io::Result<Slots<Span>> {
    let [choice, a, b, state, undo] = PARTS.map(|part| Span::open(&folder.join(part), write));
    Slots::open([choice?, a?, b?, state?, undo?], settings.key)
}

/// Writes a service's folder, which appears whole or not at all.
pub fn service(folder: &Path, firmware: &[u8], link: Option<PathBuf>, package: &Package) -> Result {
    let parent = folder.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
    let mut settings = Settings::new("service", package.signer());
    settings.link = link;
    let json = settings_text(&settings)?;
    let write = || {
        let draft = tempfile::Builder::new().prefix(".tickwell-").tempdir_in(parent)?;
        for (name, bytes) in
            [(firmware::NAME, firmware), (SETTINGS_FILE, &json), ("tickwell.service", UNIT.as_bytes())]
        {
            fs::write(draft.path().join(name), bytes)?;
        }
        fs::set_permissions(draft.path().join(firmware::NAME), fs::Permissions::from_mode(0o755))?;
        folder_slots(draft.path(), &settings, true)?.install(package)?;
        fs::rename(draft.path(), folder)
    };
    write().map_err(|error| Failure::at(folder, format!("cannot write it: {}", error.kind())))
}
