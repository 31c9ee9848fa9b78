//! Linking the firmware with an app's generated files, and taking the result apart.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use elf::ElfBytes;
use elf::abi::PT_LOAD;
use elf::endian::LittleEndian;
use tickwell_thumb::Program;

use super::profile::{Chip, Profile};
use crate::error::{Error, Result, at};
use crate::firmware::{program, write_sources};
use crate::folders::Cache;
use crate::observer::Observer;

/// A Cortex-M33 runs this code too, so one target serves every board.
const TARGET: &str = "thumbv7em-none-eabihf";
const PACKAGE: &str = "tickwell-cortex-m-firmware";
/// What the bounds on a tick and on the stack assume. On the command line, no configuration of the user's changes it.
const PROFILE: [&str; 6] = [
    "opt-level=3",
    "lto=\"fat\"",
    "codegen-units=1",
    "overflow-checks=false",
    "debug-assertions=false",
    "strip=false",
];
/// The boot ROM looks for its block just after the vector table. The code that runs while the flash is busy lies in
/// `.data`, and may refer to nothing in the flash.
const RP2350_SECTIONS: &str = "\
SECTIONS { .start_block : ALIGN(4) { KEEP(*(.start_block)); } > FLASH } INSERT AFTER .vector_table;
_stext = ALIGN(ADDR(.start_block) + SIZEOF(.start_block), 16);
NOCROSSREFS_TO(.text .data)
NOCROSSREFS_TO(.rodata .data)
";

/// A firmware that has been linked.
pub(super) struct Linked {
    pub elf: Vec<u8>,
    /// What goes into the flash.
    pub bytes: Vec<u8>,
    /// The RAM that it has besides its stack.
    pub static_bytes: u64,
}

/// Builds the firmware with the app's code, and with `files` beside that.
pub(super) fn link(
    profile: &Profile,
    code: &Program,
    files: &[(&str, &[u8])],
    observer: &dyn Observer,
) -> Result<Linked> {
    check_tools()?;
    let cache = Cache::open("cortex-m", observer)?;
    let [sources, app, products] = ["sources", "app", "target"].map(|name| cache.path.join(name));
    write_sources(&sources).map_err(at(&sources))?;
    write_app(&app, code, &[files, &[("memory.x", memory(profile).as_bytes())]].concat())
        .map_err(at(&app))?;
    observer.note(&format!(
        "building the firmware for {}, which takes a minute or two the first time",
        profile.name
    ));
    let mut cargo = program("cargo");
    let feature = if profile.chip.is_emulated() { "mps2" } else { "rp2350" };
    cargo
        .args(["rustc", "--release", "--target", TARGET, "--features", feature, "--target-dir"])
        .arg(&products);
    cargo.args(PROFILE.iter().flat_map(|setting| ["--config".into(), format!("profile.release.{setting}")]));
    cargo.args((!io::IsTerminal::is_terminal(&io::stderr())).then_some("--quiet"));
    cargo
        .args(["--", "-Clink-arg=-Tlink.x", "-L"])
        .arg(&app)
        .current_dir(sources.join("board/cortex-m/firmware"));
    // The bytes must not depend on whose machine builds them.
    let home = env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cargo")));
    let remap = |path: &Path, name| format!("--remap-path-prefix={}={name}", path.display());
    let flags = [remap(&home.unwrap_or_default(), "cargo"), remap(&cache.path, "tickwell")].join("\x1f");
    cargo
        .env("CARGO_ENCODED_RUSTFLAGS", flags)
        .env("CARGO_BUILD_BUILD_DIR", &products)
        .env("TICKWELL_APP", &app);
    if !cargo.stdout(io::stderr()).status().is_ok_and(|status| status.success()) {
        return Err(Error::new(format!(
            "cargo could not build the firmware for {}; mend what it says",
            profile.name
        )));
    }
    let built = products.join(TARGET).join("release").join(PACKAGE);
    take_apart(fs::read(&built).map_err(at(&built))?, profile.chip)
        .ok_or_else(|| Error::at(&built, "it is no firmware"))
}

/// Cargo does not watch the linker's script, so if any file has changed, all are written.
fn write_app(folder: &Path, code: &Program, files: &[(&str, &[u8])]) -> io::Result<()> {
    let draft = tempfile::tempdir_in(folder.parent().unwrap_or(folder))?;
    code.write(draft.path())?;
    files.iter().try_for_each(|(name, bytes)| fs::write(draft.path().join(name), bytes))?;
    let is_same =
        |entry: fs::DirEntry| fs::read(entry.path()).ok() == fs::read(folder.join(entry.file_name())).ok();
    if fs::read_dir(&draft)?.flatten().all(is_same) {
        return Ok(());
    }
    _ = fs::remove_dir_all(folder);
    fs::rename(&draft, folder)
}

fn check_tools() -> Result {
    let library = program("rustc").args(["--print", "target-libdir", "--target", TARGET]).output();
    let lack = match library {
        Ok(library) if Path::new(String::from_utf8_lossy(&library.stdout).trim()).is_dir() => return Ok(()),
        Ok(_) => "",
        Err(_) => "install Rust, and ",
    };
    Err(Error::new(format!(
        "firmware for a Cortex-M cannot be built: {lack}run `rustup target add {TARGET}`"
    )))
}

/// The linker is given more flash than any board has, so that a firmware that is too large can be told by how much.
fn memory(profile: &Profile) -> String {
    let (code, ram, length) = (profile.chip.code_address(), Chip::RAM_ADDRESS, profile.ram);
    let sections = if profile.chip.is_emulated() { "" } else { RP2350_SECTIONS };
    format!(
        "MEMORY {{\nFLASH : ORIGIN = {code:#x}, LENGTH = 64M\nRAM : ORIGIN = {ram:#x}, LENGTH = {length}\n}}\n{sections}"
    )
}

fn take_apart(elf: Vec<u8>, chip: Chip) -> Option<Linked> {
    let file = ElfBytes::<LittleEndian>::minimal_parse(&elf).ok()?;
    let (mut bytes, mut static_bytes) = (Vec::new(), 0);
    for segment in file.segments()?.iter().filter(|segment| segment.p_type == PT_LOAD) {
        let end = segment.p_vaddr + segment.p_memsz;
        static_bytes = static_bytes.max(end.saturating_sub(Chip::RAM_ADDRESS));
        let data = file.segment_data(&segment).ok()?;
        if let Some(start) = segment.p_paddr.checked_sub(chip.code_address()).filter(|_| !data.is_empty()) {
            bytes.resize(bytes.len().max(start as usize + data.len()), 0xff);
            bytes[start as usize..][..data.len()].copy_from_slice(data);
        }
    }
    Some(Linked { elf, bytes, static_bytes })
}
