//! From a signed app to a disk image. Nothing here reads a clock or a random number.

use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use cpio::newc::{Builder, trailer};
use sha2::{Digest, Sha256};
use tickwell_bundle::text::{size_bytes, size_text};
use tickwell_firmware::update::Package;
use tickwell_firmware::{KNOWLEDGE_PROGRAM, SETTINGS_FILE, Settings, hex};
use tickwell_runtime::{OnMismatch, Stepper};

use crate::debian::Packages;
use crate::disk::{self, CMDLINE_FILE, INITRAMFS_FILE, KERNEL_FILE, Layout, MIB, PROFILE_FILE};
use crate::error::{Error, Result};
use crate::firmware::{self, Program};
use crate::kernel::{Modules, Tree};
use crate::loader::Loader;
use crate::network::{self, Extra, Networking, WiredFlags};
use crate::observer::Observer;
use crate::preload::Preload;
use crate::profile::Profile;

const LEAST_PARTITION_BYTES: u64 = 4 * MIB;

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
    #[command(flatten)]
    loader: Loader,
    /// Fetch the newest packages, in place of those in the cache
    #[arg(long)]
    refresh: bool,
    /// The room in each app slot [default: twice the app, and at least 4MiB]
    #[arg(long, value_name = "SIZE", value_parser = size_bytes)]
    slot_size: Option<u64>,
    /// The room for the state [default: three times its store, and at least 4MiB; on a Cortex-M, the profile's]
    #[arg(long, value_name = "SIZE", value_parser = size_bytes)]
    state_size: Option<u64>,
    #[command(flatten)]
    preload: Preload,
    #[command(flatten)]
    wired: WiredFlags,
    #[command(flatten)]
    networking: Networking,
}

/// A disk image in memory.
pub struct Image {
    /// The whole disk.
    pub bytes: Vec<u8>,
    /// What it was made of, in words.
    pub contents: String,
}

impl Ingredients {
    /// The room for the state, if it was given.
    pub fn state_size(&self) -> Option<u64> {
        self.state_size
    }

    /// The files that are read.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        self.firmware
            .iter()
            .chain(&self.kernel)
            .chain(self.loader.inputs())
            .cloned()
            .chain(self.networking.inputs())
    }

    /// An image for `profile` with `package` in slot A. `key` is what `--key` names.
    pub fn image(
        &self,
        profile: &Profile,
        package: &Package,
        key: Option<&Path>,
        observer: &dyn Observer,
    ) -> Result<Image> {
        let bundle = package.bundle()?;
        let slot_bytes = room("--slot-size", self.slot_size, package.as_bytes().len() as u64, 2)?;
        let state_bytes = room("--state-size", self.state_size, store_bytes(&bundle)?, 3)?;
        let parts = self.preload.parts(observer)?;
        let part_sizes: Vec<_> = parts.iter().map(|part| part.size).collect();
        let cmdline = cmdline(profile, bundle.app().tick.cpu.unwrap_or(profile.cpu), observer);
        let mut files = self.loader.configuration(profile, &cmdline)?;
        Layout::new(&files, slot_bytes, state_bytes, &part_sizes)?;

        let wired = self.wired.settings(bundle.app(), &self.networking);
        let wanted = network::modules(profile, bundle.app(), wired.as_ref());
        let build = (profile.arch, self.firmware.is_some());
        let extras = self.networking.extras((package, key), wired, build, observer)?;

        let mut packages = Packages::new(profile.arch, self.refresh, observer)?;
        let kernel = Tree::new(&packages.tree(self.kernel.as_deref(), &profile.kernel, "--kernel")?)?;
        let (kernel_name, vmlinuz) = kernel.kernel(profile.arch, observer)?;
        let Modules { ordered: modules, missing } = kernel.modules(&wanted)?;
        for name in missing {
            observer.warning(&format!(
                "the kernel has no module {name}; unless it is built in, its hardware will not work"
            ));
        }
        files.extend(self.loader.programs(profile, &mut packages, &kernel)?);
        let firmware = firmware::find(Program::FIRMWARE, profile.arch, self.firmware.as_deref(), observer)?;
        let server = self.preload.server(profile.arch, self.firmware.is_some(), observer)?;
        files.insert(KERNEL_FILE.into(), vmlinuz);
        files.insert(CMDLINE_FILE.into(), format!("{cmdline}\n").into());
        files.insert(PROFILE_FILE.into(), profile.text.clone().into());

        let sizes = [slot_bytes, state_bytes].map(u64::to_le_bytes).concat();
        let contents = files
            .values()
            .chain([&firmware])
            .chain(&server)
            .chain(extras.iter().map(|extra| &extra.bytes))
            .map(Vec::as_slice)
            .chain([package.as_bytes(), &sizes]);
        let guid = guid(contents.chain(parts.iter().map(|part| &part.bytes[..])));
        let mut settings = settings(profile, package, (&wanted, &modules), guid);
        settings.knowledge_parts = if server.is_some() { parts.len() } else { 0 };
        files.insert(
            INITRAMFS_FILE.into(),
            initramfs(&firmware, server.as_deref(), &extras, &settings.to_json()?, &modules)?,
        );
        files.insert(SETTINGS_FILE.into(), settings.to_json()?);

        let layout = Layout::new(&files, slot_bytes, state_bytes, &part_sizes)?;
        let mut bytes = layout.image(guid, &files)?;
        install(&mut bytes, &layout, &settings, package)?;
        for (place, part) in layout.knowledge.iter().zip(&parts) {
            bytes[place.start as usize..][..part.bytes.len()].copy_from_slice(&part.bytes);
        }
        let (count, size) = (modules.len(), size_text(firmware.len() as u64));
        Ok(Image { bytes, contents: format!("{kernel_name}, {count} modules, {size} of firmware") })
    }
}

fn settings(
    profile: &Profile,
    package: &Package,
    (wanted, modules): (&[String], &[(String, Vec<u8>)]),
    guid: [u8; 16],
) -> Settings {
    let mut settings = Settings::new(&profile.name, package.signer());
    (settings.link, settings.watchdog) = (profile.link.clone(), Some("/dev/watchdog0".into()));
    settings.baud = profile.baud.unwrap_or(settings.baud);
    settings.hang_seconds = profile.hang_seconds.unwrap_or(settings.hang_seconds);
    let with_parameters = |(name, _): &(String, _)| {
        let mut listed = wanted.iter().filter_map(|module| module.split_once(' '));
        let own = listed.find(|(other, _)| other.replace('-', "_") == *name);
        own.map_or_else(|| name.clone(), |(_, parameters)| format!("{name} {parameters}"))
    };
    settings.modules = modules.iter().map(with_parameters).collect();
    settings.disk = Some(hex(&guid));
    settings
}

/// The size of a partition that must hold `needed`, and by default holds it `times` over.
fn room(flag: &str, given: Option<u64>, needed: u64, times: u64) -> Result<u64> {
    match given {
        Some(given) if given < needed => {
            Err(Error::new(format!("{flag} is too small: the app needs {needed} bytes")))
        }
        _ => Ok(given.unwrap_or(LEAST_PARTITION_BYTES.max(times * needed))),
    }
}

/// Measured, by making one.
fn store_bytes(bundle: &tickwell_runtime::Bundle) -> Result<u64> {
    let file = tempfile::NamedTempFile::new()?;
    Stepper::with_store(bundle, file.path(), OnMismatch::Refuse)
        .and_then(Stepper::finish)
        .map_err(Error::new)?;
    Ok(file.as_file().metadata()?.len())
}

fn cmdline(profile: &Profile, cpu: u32, observer: &dyn Observer) -> String {
    let isolation = match cpu {
        0 => {
            observer.warning("CPU 0 runs the kernel's own work and is not isolated; set `cpu` to another");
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

fn initramfs(
    firmware: &[u8],
    server: Option<&[u8]>,
    extras: &[Extra],
    settings: &[u8],
    modules: &[(String, Vec<u8>)],
) -> io::Result<Vec<u8>> {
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
    if let Some(server) = server {
        // Its socket is there.
        add(Builder::new("tmp").mode(FOLDER), &[])?;
        add(Builder::new(KNOWLEDGE_PROGRAM).mode(PROGRAM), server)?;
    }
    for Extra { name, mode, bytes } in extras {
        add(Builder::new(name).mode(0o100_000 | mode), bytes)?;
    }
    add(Builder::new(SETTINGS_FILE).mode(FILE), settings)?;
    for (name, bytes) in modules {
        add(Builder::new(&format!("modules/{name}.ko")).mode(FILE), bytes)?;
    }
    trailer(archive)
}

/// Puts the app in slot A with the firmware's own code, which works on files.
fn install(image: &mut [u8], layout: &Layout, settings: &Settings, package: &Package) -> io::Result<()> {
    let (mut file, written) = (tempfile::tempfile()?, layout.parts[1].start..layout.parts[2].end);
    file.set_len(layout.len())?;
    disk::slots(&file, layout, settings)?.install(package)?;
    file.seek(io::SeekFrom::Start(written.start))?;
    file.read_exact(&mut image[written.start as usize..written.end as usize])
}
