//! Finding or building the static programs of a board that match this command.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

use sha2::{Digest, Sha256};
use tickwell_firmware::{KNOWLEDGE_PROGRAM, hex};

use crate::error::{Error, Result, at};
use crate::folders::Cache;
use crate::observer::Observer;
use crate::profile::Arch;

/// One of a board's programs.
#[derive(Clone, Copy)]
pub struct Program {
    /// That of its file.
    pub name: &'static str,
    package: &'static str,
    noun: &'static str,
    /// What gives one that was built elsewhere.
    flag: &'static str,
}

impl Program {
    pub const FIRMWARE: Self = Self {
        name: "tickwell-firmware",
        package: "tickwell-firmware",
        noun: "the firmware",
        flag: "--firmware",
    };
    pub const KNOWLEDGE: Self = Self {
        name: KNOWLEDGE_PROGRAM,
        package: KNOWLEDGE_PROGRAM,
        noun: "the filesystem's server",
        flag: "--server",
    };
    pub const NET: Self = Self {
        name: "tickwell-firmware-net",
        package: "tickwell-net",
        noun: "the network's program",
        flag: "--net",
    };

    fn instead(self) -> String {
        format!("or give one that was built elsewhere as {} FILE", self.flag)
    }
}

/// Each path in the workspace, with its bytes deflated. See `build.rs`.
const SOURCES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/firmware_sources.rs"));
/// What runs in a tick, or moves a whole bundle, is built for speed. The rest is built small.
const PROFILE: &[&str] = &[
    "opt-level=\"s\"",
    "lto=true",
    "strip=true",
    "codegen-units=1",
    "overflow-checks=true",
    "package.\"*\".overflow-checks=false",
    "package.tickwell-plan.overflow-checks=false",
    "package.tickwell-plan.opt-level=3",
    "package.tickwell-tick.opt-level=3",
    "package.tickwell-decoder.opt-level=3",
    "package.tickwell-fs.opt-level=2",
    "package.tickwell-runtime.opt-level=2",
    "package.tickwell-log.opt-level=2",
    "package.tickwell-bundle.opt-level=\"z\"",
    "package.tickwell-control.opt-level=\"z\"",
    "package.tickwell-store.opt-level=\"z\"",
    "package.tickwell-board.opt-level=\"z\"",
    "package.tickwell-firmware.opt-level=\"z\"",
    // A package with settings of its own does not inherit this one.
    "package.tickwell-firmware.strip=true",
    "package.serde_json.opt-level=\"z\"",
    "package.fearless_simd.opt-level=3",
    "package.libm.opt-level=3",
    "package.crc32fast.opt-level=3",
    "package.sha2.opt-level=3",
];

/// `own`, or one that lies beside the command, or one from the cache, or a new one.
pub fn find(wanted: Program, arch: Arch, own: Option<&Path>, observer: &dyn Observer) -> Result<Vec<u8>> {
    let name = wanted.name;
    let beside = env::current_exe().ok().map(|command| command.with_file_name(format!("{name}-{arch}")));
    match own.map(PathBuf::from).or(beside.filter(|path| path.exists())) {
        Some(path) => read(&path, arch),
        None => {
            let cache = Cache::open("firmware", observer)?;
            let path = cache.path.join(format!("{name}-{arch}-{}", identity()));
            if !path.exists() {
                build(wanted, arch, &cache.path, &path, observer)?;
            }
            read(&path, arch)
        }
    }
}

fn identity() -> String {
    let mut hash = Sha256::new().chain_update(env!("CARGO_PKG_VERSION")).chain_update(PROFILE.concat());
    SOURCES
        .iter()
        .for_each(|(name, bytes)| [name.as_bytes(), bytes].iter().for_each(|part| hash.update(part)));
    hex(&hash.finalize()[..6])
}

fn read(path: &Path, arch: Arch) -> Result<Vec<u8>> {
    const INTERPRETER: usize = 3;
    let bytes = fs::read(path).map_err(at(path))?;
    let number = |at: usize, len: usize| {
        let field = bytes.get(at..).and_then(|rest| rest.get(..len)).unwrap_or_default();
        field.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte))
    };
    if !bytes.starts_with(b"\x7fELF\x02\x01") || number(18, 2) != arch.pick(62, 183) {
        return Err(Error::at(path, format!("it is not a program for {arch}")));
    }
    let mut segments =
        (0..number(56, 2)).map(|index| number(number(32, 8).saturating_add(index * number(54, 2)), 4));
    if segments.any(|kind| kind == INTERPRETER) {
        return Err(Error::at(
            path,
            "it needs shared libraries; link it with `-C target-feature=+crt-static`",
        ));
    }
    Ok(bytes)
}

pub(crate) fn program(name: &str) -> Command {
    let mut command = Command::new(env::var_os(name.to_uppercase()).unwrap_or(name.into()));
    command.stdin(Stdio::null());
    command
}

/// Checks for Rust's library and a linker for `target`, and gives the linker if cargo has to be told of it.
fn check_tools(wanted: Program, arch: Arch, target: &str) -> Result<Option<(String, String)>> {
    let refuse = |lack: String| {
        Err(Error::new(format!("{} for {arch} cannot be built: {lack}, {}", wanted.noun, wanted.instead())))
    };
    let Ok(library) = program("rustc").args(["--print", "target-libdir", "--target", target]).output() else {
        return refuse("install Rust".into());
    };
    if !Path::new(String::from_utf8_lossy(&library.stdout).trim()).is_dir() {
        return refuse(format!("run `rustup target add {target}`"));
    }
    let (variable, linker) = (format!("CARGO_TARGET_{target}_LINKER"), format!("{arch}-linux-gnu-gcc"));
    let variable = variable.to_uppercase().replace('-', "_");
    if arch.is_host() || env::var_os(&variable).is_some() {
        return Ok(None);
    }
    // gcc echoes the name of a file that it cannot find.
    if !Command::new(&linker)
        .arg("-print-file-name=libc.a")
        .output()
        .is_ok_and(|found| found.stdout.starts_with(b"/"))
    {
        let packages = arch.pick(
            "gcc-x86-64-linux-gnu libc6-dev-amd64-cross",
            "gcc-aarch64-linux-gnu libc6-dev-arm64-cross",
        );
        return refuse(format!("install {linker} with a static C library (`apt install {packages}`)"));
    }
    Ok(Some((variable, linker)))
}

fn build(wanted: Program, arch: Arch, cache: &Path, destination: &Path, observer: &dyn Observer) -> Result {
    let target = format!("{arch}-unknown-linux-gnu");
    let linker = check_tools(wanted, arch, &target)?;
    observer.note(&format!("building {} for {arch}, which takes a few minutes the first time", wanted.noun));
    let (sources, products) = (cache.join("sources"), cache.join("target"));
    write_sources(&sources).map_err(at(&sources))?;
    let mut cargo = program("cargo");
    cargo
        .args(["build", "--release", "--package", wanted.package, "--target", &target, "--target-dir"])
        .arg(&products)
        .current_dir(&sources);
    cargo.args(PROFILE.iter().flat_map(|setting| ["--config".into(), format!("profile.release.{setting}")]));
    cargo.args((!io::IsTerminal::is_terminal(&io::stderr())).then_some("--quiet"));
    // The bytes must not depend on whose machine builds them.
    let home = env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cargo")));
    let flags = format!(
        "-Ctarget-feature=+crt-static\x1f-Crelocation-model=static\x1f--remap-path-prefix={}=cargo",
        home.unwrap_or_default().display()
    );
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags).env("CARGO_BUILD_BUILD_DIR", &products).envs(linker);
    if !cargo.stdout(io::stderr()).status().is_ok_and(|status| status.success()) {
        return Err(Error::new(format!(
            "cargo could not build {} for {arch}; mend what it says, {}",
            wanted.noun,
            wanted.instead()
        )));
    }
    let draft = cache.join("draft");
    let built = products.join(&target).join("release").join(wanted.name);
    fs::copy(built, &draft).and_then(|_| fs::File::open(&draft)?.sync_all()).map_err(at(&draft))?;
    fs::rename(draft, destination).map_err(at(destination))
}

/// Writes only what has changed, so that cargo builds only that.
pub(crate) fn write_sources(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    for entry in
        walkdir::WalkDir::new(folder).into_iter().flatten().filter(|entry| entry.file_type().is_file())
    {
        if !SOURCES.iter().any(|(name, _)| folder.join(name) == entry.path()) {
            fs::remove_file(entry.path())?;
        }
    }
    for &(name, packed) in SOURCES {
        let mut bytes = Vec::new();
        io::copy(&mut flate2::read::DeflateDecoder::new(packed), &mut bytes)?;
        let (path, bytes) =
            (folder.join(name), if name == "Cargo.toml" { workspace(&bytes)? } else { bytes });
        if fs::read(&path).ok().as_ref() != Some(&bytes) {
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            fs::write(path, bytes)?;
        }
    }
    Ok(())
}

/// The project's workspace, cut down to a board's programs. Its lock file still gives the versions.
fn workspace(manifest: &[u8]) -> io::Result<Vec<u8>> {
    let mut manifest: toml::Table = toml::from_slice(manifest).map_err(io::Error::other)?;
    manifest.remove("profile");
    manifest["workspace"]["members"] = vec!["board/firmware", "board/knowledge", "board/net"].into();
    Ok(manifest.to_string().into())
}
