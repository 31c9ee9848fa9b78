//! The files that start the kernel: systemd-boot's, or a Raspberry Pi's.

use std::fs;
use std::path::{Path, PathBuf};

use crate::debian::Packages;
use crate::disk::{BootFiles, INITRAMFS_FILE, KERNEL_FILE};
use crate::error::{Error, Result, at};
use crate::kernel::Tree;
use crate::profile::{Boot, Profile};

/// They turn on the Pi's header. Debian's device tree is the kernel's own, to which `dtparam` means nothing.
const HEADER_OVERLAYS: [(&str, &[u8]); 3] = [
    ("i2c", include_bytes!("../../../board/profiles/overlays/i2c.dtbo")),
    ("spi", include_bytes!("../../../board/profiles/overlays/spi.dtbo")),
    ("pwm", include_bytes!("../../../board/profiles/overlays/pwm.dtbo")),
];
const DEVICE_TREE_MAGIC: [u8; 4] = [0xd0, 0x0d, 0xfe, 0xed];
/// The Pi's boot code ignores the rest of a longer line.
const CONFIG_LINE_BYTES: usize = 98;
/// The mini UART, I2C and SPI divide the core's clock, so their speeds would change with it.
const PI_CONFIG: &str = "arm_64bit=1\nenable_uart=1\nupstream_kernel=1\ncore_freq=500\ncore_freq_min=500\n";

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Loader {
    /// systemd-boot, or a Raspberry Pi's boot files, as a .deb or a folder [default: Debian's, by apt]
    #[arg(long, value_name = "PATH")]
    loader: Option<PathBuf>,
    /// For a Raspberry Pi: a device-tree overlay to apply, after the profile's
    #[arg(long = "overlay", value_name = "FILE.dtbo")]
    overlays: Vec<PathBuf>,
    /// For a Raspberry Pi: a line to add to config.txt, after the profile's
    #[arg(long, value_name = "LINE")]
    config: Vec<String>,
}

impl Loader {
    /// The files that are read.
    pub fn inputs(&self) -> impl Iterator<Item = &PathBuf> {
        self.loader.iter().chain(&self.overlays)
    }

    /// The files that settings alone decide, so that a mistake in those is found before anything is fetched.
    pub fn configuration(&self, profile: &Profile, cmdline: &str) -> Result<BootFiles> {
        if profile.boot == Boot::RaspberryPi {
            return self.pi_configuration(profile);
        }
        if profile.overlays.is_some()
            || [profile.config.len(), self.overlays.len(), self.config.len()] != [0; 3]
        {
            return Err(Error::new("overlays and config.txt are only for a Raspberry Pi; leave them out"));
        }
        let entry =
            format!("title tickwell\nlinux /{KERNEL_FILE}\ninitrd /{INITRAMFS_FILE}\noptions {cmdline}\n");
        Ok(BootFiles::from([
            ("loader/loader.conf".into(), "timeout 0\neditor no\n".into()),
            ("loader/entries/tickwell.conf".into(), entry.into()),
        ]))
    }

    /// The files that come from packages.
    pub fn programs(
        &self,
        profile: &Profile,
        packages: &mut Packages<'_>,
        kernel: &Tree,
    ) -> Result<BootFiles> {
        let name = if profile.boot == Boot::Uefi { "systemd-boot-efi" } else { "raspi-firmware" };
        let loader = Tree::new(&packages.tree(self.loader.as_deref(), &[name.into()], "--loader")?)?;
        if profile.boot == Boot::RaspberryPi {
            let files = [(&loader, "start4.elf"), (&loader, "fixup4.dat"), (kernel, "bcm2711-rpi-4-b.dtb")];
            return files.into_iter().map(|(tree, name)| Ok((name.into(), tree.read(name)?))).collect();
        }
        let arch = profile.arch.pick("x64", "aa64");
        let program = loader.read(&format!("systemd-boot{arch}.efi"))?;
        Ok(BootFiles::from([(format!("EFI/BOOT/BOOT{}.EFI", arch.to_uppercase()), program)]))
    }

    fn pi_configuration(&self, profile: &Profile) -> Result<BootFiles> {
        let usual = HEADER_OVERLAYS.map(|(name, _)| PathBuf::from(name));
        let listed =
            profile.overlays.as_deref().unwrap_or(&usual).iter().map(|path| (path, &*profile.folder));
        let lines: Vec<&String> = profile.config.iter().chain(&self.config).collect();
        let named: Vec<&str> = lines
            .iter()
            .filter_map(|line| line.strip_prefix("dtoverlay=")?.split([',', ':']).next())
            .collect();
        let mut files = BootFiles::new();
        let mut config = format!("{PI_CONFIG}kernel={KERNEL_FILE}\ninitramfs {INITRAMFS_FILE}\n");
        for (path, folder) in listed.chain(self.overlays.iter().map(|path| (path, Path::new("")))) {
            let (name, bytes) = overlay(path, folder)?;
            // A line of the user's own applies it with parameters.
            if !named.contains(&name.as_str()) {
                config += &format!("dtoverlay={name}\n");
            }
            if files.insert(format!("overlays/{name}.dtbo"), bytes).is_some() {
                return Err(Error::at(path, "another overlay has this name; rename it"));
            }
        }
        // The boot code would pass over each of these mistakes without a word.
        if let Some(name) = named
            .iter()
            .find(|name| !name.is_empty() && !files.contains_key(&format!("overlays/{name}.dtbo")))
        {
            return Err(Error::new(format!(
                "the image has no overlay `{name}`; give its file as --overlay {name}.dtbo"
            )));
        }
        for line in lines {
            if line.len() > CONFIG_LINE_BYTES || line.contains(char::is_control) {
                return Err(Error::new(format!(
                    "{line:?} must be one line of at most {CONFIG_LINE_BYTES} bytes"
                )));
            }
            config += &format!("{line}\n");
        }
        files.insert("config.txt".into(), config.into());
        Ok(files)
    }
}

/// The name and the bytes of a built-in overlay, or else of the file at `path` from `folder`.
fn overlay(path: &Path, folder: &Path) -> Result<(String, Vec<u8>)> {
    if let Some((name, bytes)) = HEADER_OVERLAYS.iter().find(|(name, _)| path == Path::new(name)) {
        return Ok((format!("header-{name}"), bytes.to_vec()));
    }
    let (path, name) = (folder.join(path), path.file_stem().unwrap_or_default().to_string_lossy());
    let bytes = fs::read(&path).map_err(at(&path))?;
    if !bytes.starts_with(&DEVICE_TREE_MAGIC) {
        return Err(Error::at(
            &path,
            "it is not a compiled overlay; make one with `dtc -@ -o NAME.dtbo NAME.dts`",
        ));
    }
    if name.len() > 64 || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
        return Err(Error::at(
            &path,
            "an overlay's name has up to 64 letters, digits, `-` and `_`; rename it",
        ));
    }
    Ok((name.into(), bytes))
}
