//! Running an image under QEMU, with no network unless that is asked for.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use crate::board::open_disk;
use crate::cortex_m;
use crate::disk::{CMDLINE_FILE, Disk, INITRAMFS_FILE, KERNEL_FILE, PROFILE_FILE};
use crate::error::{Error, Result, at};
use crate::observer::Observer;
use crate::profile::{Arch, Boot, Profile, QemuDisk};

const POLL: Duration = Duration::from_millis(50);
const LEAST_MEMORY_MIB: u64 = 512;
/// Under a `share` folder, as Debian, Fedora, Arch and QEMU itself name them.
const X86_UEFI: [&str; 5] = [
    "OVMF/OVMF_CODE_4M.fd",
    "OVMF/OVMF_CODE.fd",
    "edk2/ovmf/OVMF_CODE.fd",
    "edk2/x64/OVMF_CODE.4m.fd",
    "qemu/edk2-x86_64-code.fd",
];
const ARM_UEFI: [&str; 4] = [
    "qemu-efi-aarch64/QEMU_EFI.fd",
    "edk2/aarch64/QEMU_EFI.fd",
    "AAVMF/AAVMF_CODE.fd",
    "qemu/edk2-aarch64-code.fd",
];

/// How to boot an image.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct BootOptions {
    /// The image. The guest writes to it, as a board does to its card
    image: PathBuf,
    /// Switch off after this long [default: at Ctrl-C]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    seconds: Option<u32>,
    /// Offer the board's serial link as a Unix socket at this path
    #[arg(long, value_name = "PATH")]
    serial: Option<PathBuf>,
    /// Start the kernel straight away, without UEFI and the boot loader
    #[arg(long)]
    direct: bool,
    /// Give it an Ethernet port with DHCP, on which 10.0.2.2 is this machine
    #[arg(long)]
    network: bool,
    /// Log each write and flush to a new file, in the format of dm-log-writes
    #[arg(long, value_name = "FILE")]
    log_writes: Option<PathBuf>,
    /// More arguments for QEMU
    #[arg(last = true, value_name = "QEMU")]
    more: Vec<OsString>,
}

/// A path as the value of an option, where a comma is written twice.
pub(crate) fn value(path: &Path) -> Result<String> {
    let path = std::path::absolute(path).map_err(at(path))?;
    Ok(path
        .to_str()
        .ok_or_else(|| Error::at(&path, "QEMU needs a path in UTF-8; rename it"))?
        .replace(',', ",,"))
}

pub(crate) fn find_program(name: &str, packages: &str) -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).map(|folder| folder.join(name)).find(|file| file.is_file()).ok_or_else(|| {
        Error::new(format!("{name} is not on the PATH; install it, as with `apt install {packages}`"))
    })
}

fn find_qemu(arch: Arch) -> Result<PathBuf> {
    let packages = arch.pick("qemu-system-x86 ovmf", "qemu-system-arm qemu-efi-aarch64");
    find_program(&format!("qemu-system-{arch}"), packages)
}

fn find_uefi(qemu: &Path, arch: Arch) -> Option<PathBuf> {
    let shares =
        qemu.ancestors().nth(2).map(|prefix| prefix.join("share")).into_iter().chain(["/usr/share".into()]);
    let names = arch.pick(&X86_UEFI[..], &ARM_UEFI);
    shares.flat_map(|share| names.iter().map(move |name| share.join(name))).find(|file| file.is_file())
}

/// Runs the image until its time is up or it `must_stop`, and copies the lines of its console to `console`.
pub fn boot(
    args: &BootOptions,
    console: impl Write + Send + 'static,
    must_stop: impl FnMut() -> bool,
    observer: &dyn Observer,
) -> Result {
    if !fs::metadata(&args.image).map_err(at(&args.image))?.is_file() {
        return Err(Error::at(&args.image, "it is not an image file"));
    }
    if cortex_m::is_image(&args.image) {
        if args.direct || args.log_writes.is_some() {
            return Err(Error::at(&args.image, "--direct and --log-writes are only for images of Linux"));
        }
        let (mut qemu, _held) = cortex_m::qemu(&args.image, &link_backend(args.serial.as_deref())?)?;
        let outcome = watch(qemu.args(&args.more), args.seconds, console, must_stop);
        args.serial.iter().for_each(|socket| _ = fs::remove_file(socket));
        return outcome;
    }
    let disk = open_disk(&args.image, true)?;
    let boot_file = |name| disk.boot_file(name).map_err(at(&args.image));
    let profile = Profile::parse(&disk.settings.board, &boot_file(PROFILE_FILE)?)?;
    let (program, scratch) = (find_qemu(profile.arch)?, tempfile::tempdir()?);
    let (mut qemu, cmdline) =
        (Command::new(&program), String::from_utf8_lossy(&boot_file(CMDLINE_FILE)?).trim().to_owned());
    machine(&mut qemu, profile.arch, &disk, &cmdline);
    ports(&mut qemu, &profile, args.serial.as_deref())?;
    match find_uefi(&program, profile.arch).filter(|_| profile.boot == Boot::Uefi && !args.direct) {
        Some(code) if profile.arch == Arch::Aarch64 => _ = qemu.arg("-bios").arg(code),
        Some(code) => {
            _ = qemu.args(["-drive", &format!("if=pflash,format=raw,readonly=on,file={}", value(&code)?)])
        }
        None => {
            if profile.boot == Boot::RaspberryPi {
                observer
                    .note("note: QEMU is no Raspberry Pi, so only the kernel and what follows it are tried");
            } else if !args.direct {
                observer
                    .note("note: QEMU's UEFI firmware is not installed, so the kernel is started directly");
            }
            for (flag, name) in [("-kernel", KERNEL_FILE), ("-initrd", INITRAMFS_FILE)] {
                fs::write(scratch.path().join(name), boot_file(name)?)?;
                qemu.arg(flag).arg(scratch.path().join(name));
            }
            qemu.args(["-append", &format!("{cmdline} console={}", profile.arch.pick("ttyS0", "ttyAMA0"))]);
        }
    }
    storage(&mut qemu, args, profile.qemu_disk)?;
    if args.network {
        // The address is the image's own, so that each guest has a name of its own.
        let digits = disk.settings.disk.as_deref().and_then(|guid| guid.get(..6)).unwrap_or("123456");
        let mac: String = digits
            .chars()
            .enumerate()
            .flat_map(|(at, c)| (at % 2 == 0).then_some(':').into_iter().chain([c]))
            .collect();
        qemu.args([
            "-netdev",
            "user,id=net",
            "-device",
            &format!("virtio-net-pci,netdev=net,romfile=,mac=52:54:00{mac}"),
        ]);
    }
    let outcome = watch(qemu.args(&args.more), args.seconds, console, must_stop);
    args.serial.iter().for_each(|socket| _ = fs::remove_file(socket));
    outcome
}

fn machine(qemu: &mut Command, arch: Arch, disk: &Disk, cmdline: &str) {
    // Arm's `max` has pointer authentication, which is very slow to emulate.
    let cpu = arch.pick("max", "cortex-a72");
    let isolated = cmdline.split(' ').find_map(|word| word.strip_prefix("nohz_full=")?.parse::<u8>().ok());
    let cpus = (u32::from(isolated.unwrap_or(1)) + 1).to_string();
    let memory = (LEAST_MEMORY_MIB + 2 * (disk.layout.len() >> 20).saturating_sub(100)).to_string();
    qemu.args(["-nodefaults", "-display", "none", "-nic", "none"]);
    qemu.args(["-machine", arch.pick("q35", "virt,gic-version=max")]);
    // KVM can be opened in many virtual machines where it then fails.
    // With a thread for each CPU, one can run a stale copy of code that an x86 kernel has patched: "Oops: int3".
    qemu.args(["-accel", arch.pick("tcg,thread=single", "tcg"), "-cpu", cpu, "-smp", &cpus, "-m", &memory]);
    qemu.args(["-device", "i6300esb", "-action", "watchdog=reset"]);
}

fn storage(qemu: &mut Command, args: &BootOptions, kind: QemuDisk) -> Result {
    let mut drive = format!("node-name=disk,file.driver=file,file.filename={},driver=", value(&args.image)?);
    match &args.log_writes {
        None => drive += "raw",
        Some(log) => {
            fs::File::create_new(log).map_err(at(log))?;
            let log = value(log)?;
            drive += &format!(
                "blklogwrites,log.driver=file,log.filename={log},log-sector-size=512,log-super-update-interval=1"
            );
        }
    }
    qemu.args(["-blockdev", &drive, "-device"]).args(match kind {
        QemuDisk::Virtio => &["virtio-blk-pci,drive=disk"][..],
        QemuDisk::Nvme => &["nvme,serial=tickwell,drive=disk"],
        QemuDisk::Usb => &["qemu-xhci", "-device", "usb-storage,drive=disk"],
    });
    Ok(())
}

/// The character device `link`.
fn link_backend(socket: Option<&Path>) -> Result<String> {
    match socket {
        // QEMU would remove whatever is there.
        Some(path) if fs::symlink_metadata(path).is_ok_and(|found| !found.file_type().is_socket()) => {
            Err(Error::at(path, "a file that is not a socket is in the way; choose another path"))
        }
        Some(path) => Ok(format!("socket,id=link,server=on,wait=off,path={}", value(path)?)),
        None => Ok("null,id=link".into()),
    }
}

fn ports(qemu: &mut Command, profile: &Profile, socket: Option<&Path>) -> Result {
    let backend = link_backend(socket)?;
    if let Some(path) = socket.filter(|_| profile.link.is_none()) {
        return Err(Error::at(path, "the image's profile has no `link` to offer"));
    }
    match profile.link.as_ref().and_then(|link| link.to_str()) {
        Some("/dev/hvc0") => {
            qemu.args(["-serial", "file:/dev/stdout", "-chardev", &backend]);
            qemu.args(["-device", "virtio-serial-pci", "-device", "virtconsole,chardev=link"])
        }
        Some("/dev/console") => {
            qemu.args(["-chardev", &format!("{backend},logfile=/dev/stdout"), "-serial", "chardev:link"])
        }
        _ => {
            qemu.args(["-serial", "file:/dev/stdout", "-chardev", &backend]);
            qemu.args([
                "-device",
                profile.arch.pick("isa-serial,index=1,chardev=link", "pci-serial,chardev=link"),
            ])
        }
    };
    Ok(())
}

/// Shows the console until the time is up or it must stop, and then pulls the plug.
fn watch(
    qemu: &mut Command,
    seconds: Option<u32>,
    out: impl Write + Send + 'static,
    mut must_stop: impl FnMut() -> bool,
) -> Result {
    let start = Instant::now();
    let mut guest = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let console = guest.stdout.take().expect("it is piped");
    let shown = thread::spawn(move || show(console, out));
    let is_over = || seconds.is_some_and(|seconds| start.elapsed().as_secs() >= seconds.into());
    let (mut is_stopped, mut ending) = (false, None);
    while !is_stopped && ending.is_none() && !is_over() {
        thread::sleep(POLL);
        ending = guest.try_wait()?;
        is_stopped = must_stop() || (ending.is_none() && shown.is_finished());
    }
    _ = guest.kill();
    let (status, has_spoken) = (guest.wait()?, shown.join().unwrap_or(false));
    match status.code() {
        Some(1..) => Err(Error::new(format!("QEMU failed ({status})"))),
        _ if is_stopped || has_spoken => Ok(()),
        _ => Err(Error::new("the firmware did not start in that time; give more --seconds, or --direct")),
    }
}

/// Copies the console's lines of text, and says whether any was the firmware's.
///
/// UEFI's escape sequences would clear the user's screen, and the link's packets may share the port.
fn show(console: impl Read, mut out: impl Write) -> bool {
    #[derive(Clone, Copy)]
    enum Within {
        Text,
        Escape,
        Sequence,
        Delimiter,
        Packet,
    }
    let (mut within, mut line, mut has_spoken) = (Within::Text, Vec::new(), false);
    for byte in io::BufReader::new(console).bytes().map_while(io::Result::ok) {
        within = match (within, byte) {
            (Within::Packet, 0xc0) | (Within::Sequence, 0x40..=0x7e) => Within::Text,
            (Within::Packet, _) | (Within::Delimiter, 1) => Within::Packet,
            (_, 0xc0) => Within::Delimiter,
            (Within::Escape, b'[') | (Within::Sequence, _) => Within::Sequence,
            (Within::Escape, _) => Within::Text,
            (_, 0x1b) => Within::Escape,
            (_, b'\n') if !line.is_empty() => {
                let text = String::from_utf8_lossy(&std::mem::take(&mut line)).replace(char::is_control, "");
                has_spoken |= text.contains("] tickwell: ");
                if writeln!(out, "{text}").is_err() {
                    break;
                }
                Within::Text
            }
            _ => {
                line.extend((!byte.is_ascii_control()).then_some(byte));
                Within::Text
            }
        };
    }
    has_spoken
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_console_is_shown_as_plain_lines() {
        let (console, mut shown) =
            (b"\x1b[2J\x1b[01;01HUEFI\r\n\r\n\xc0\x01\x1b[\nx\xc0[ 1.0] tickwell: up\r\n", Vec::new());
        assert!(super::show(&console[..], &mut shown));
        assert_eq!(String::from_utf8_lossy(&shown), "UEFI\n[ 1.0] tickwell: up\n");
        assert!(!super::show(&console[..20], Vec::new()));
    }
}
