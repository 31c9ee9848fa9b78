//! Debian packages, as trees of files in the cache.
//!
//! apt fetches them from the machine's own sources and checks their signatures. It runs on lists of its own, so
//! it needs no root, serves any architecture and changes nothing on the machine.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use sha2::{Digest, Sha256};
use tickwell_firmware::hex;

use crate::error::{Error, Result, at};
use crate::folders::Cache;
use crate::observer::Observer;
use crate::profile::Arch;

/// Where Debian keeps boot code that has no source.
const FIRMWARE_COMPONENT: &str = "non-free-firmware";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// The packages of one architecture.
pub struct Packages<'a> {
    observer: &'a dyn Observer,
    cache: Cache,
    arch: &'static str,
    refresh: bool,
    has_lists: bool,
}

impl<'a> Packages<'a> {
    /// With `refresh`, packages are fetched again even if they are in the cache.
    pub fn new(arch: Arch, refresh: bool, observer: &'a dyn Observer) -> Result<Self> {
        let arch = arch.pick("amd64", "arm64");
        Ok(Self {
            observer,
            cache: Cache::open(&format!("debian-{arch}"), observer)?,
            arch,
            refresh,
            has_lists: false,
        })
    }

    /// The files of `own`, which is a .deb or a folder, or else of the first of `names` that there is.
    /// `flag` is the one that gives `own`.
    pub fn tree(&mut self, own: Option<&Path>, names: &[String], flag: &str) -> Result<PathBuf> {
        match own {
            Some(folder) if folder.is_dir() => Ok(folder.into()),
            Some(file) => {
                let mut hash = Sha256::new();
                File::open(file).and_then(|mut file| io::copy(&mut file, &mut hash)).map_err(at(file))?;
                let tree = self.cache.path.join(hex(&hash.finalize()[..8]));
                if !tree.exists() {
                    unpack(file, &tree).map_err(|error| {
                        Error::at(file, format!("{error}; {flag} takes a .deb or a folder"))
                    })?;
                }
                Ok(tree)
            }
            None if names.is_empty() => {
                Err(Error::new(format!("the profile names no package, so give {flag}")))
            }
            None => {
                let tree = self.cache.path.join(names.join(","));
                if self.refresh || !tree.exists() {
                    self.fetch(names, &tree).map_err(|why| {
                        let (name, arch) = (&names[0], self.arch);
                        Error::new(format!(
                            "cannot get Debian's package {name} for {arch}: {why}\n\
                             help: download it some other way, and give it as {flag} FILE.deb"
                        ))
                    })?;
                }
                Ok(tree)
            }
        }
    }

    fn fetch(&mut self, names: &[String], tree: &Path) -> io::Result<()> {
        let mut apt = Apt::new(&self.cache.path.join("apt"), self.arch)?;
        let mut complaint = String::new();
        if !std::mem::replace(&mut self.has_lists, true) {
            self.observer.note(&format!("reading this machine's apt sources for {}", self.arch));
            complaint = apt.update()?;
        }
        let mut name = apt.resolve(names);
        if name.is_none() && apt.turn_to_firmware()? {
            complaint += &apt.update()?;
            name = apt.resolve(names);
        }
        let name =
            name.ok_or_else(|| io::Error::other(format!("no apt source of this machine has it{complaint}")))?;
        self.observer.note(&format!("fetching {name}"));
        let folder = tempfile::tempdir_in(&self.cache.path)?;
        run(apt.command("apt-get").args(["download", &name]).current_dir(&folder))?;
        let file =
            fs::read_dir(&folder)?.next().ok_or_else(|| io::Error::other("apt downloaded nothing"))??;
        unpack(&file.path(), tree)
    }
}

struct Apt {
    folder: PathBuf,
    options: Vec<String>,
}

fn run(command: &mut Command) -> io::Result<String> {
    let output = command.stdin(Stdio::null()).output().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => io::Error::other("this machine has no apt"),
        _ => error,
    })?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into()),
        false => {
            Err(io::Error::new(io::ErrorKind::InvalidData, String::from_utf8_lossy(&output.stderr).trim()))
        }
    }
}

impl Apt {
    fn new(folder: &Path, arch: &str) -> io::Result<Self> {
        fs::create_dir_all(folder.join("lists/partial"))?;
        fs::write(folder.join("status"), "")?;
        // The machine's hooks would act on the machine.
        let hooks = ["Pre-Invoke", "Post-Invoke", "Post-Invoke-Success", "Post-Invoke-Stats"];
        fs::write(
            folder.join("apt.conf"),
            hooks.map(|hook| format!("#clear APT::Update::{hook};\n")).concat(),
        )?;
        let place = folder.display();
        let mut options = vec![
            format!("Dir::State::Lists={place}/lists"),
            format!("Dir::State::status={place}/status"),
            format!("Dir::Cache={place}"),
            "Dir::Cache::pkgcache=pkgcache.bin".into(),
            "Dir::Cache::srcpkgcache=srcpkgcache.bin".into(),
            format!("APT::Architecture={arch}"),
            format!("APT::Architectures={arch}"),
            "Acquire::Languages=none".into(),
            "Acquire::IndexTargets::deb::DEP-11::DefaultEnabled=false".into(),
        ];
        // Its helper's own user could not write to this cache.
        options.extend(rustix::process::geteuid().is_root().then(|| "APT::Sandbox::User=root".into()));
        Ok(Self { folder: folder.into(), options })
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("LC_ALL", "C").arg("-c").arg(self.folder.join("apt.conf"));
        command.args(self.options.iter().flat_map(|option| ["-o", option]));
        command
    }

    /// A source that fails may not be the one that is needed, so its complaint is kept for later.
    fn update(&self) -> io::Result<String> {
        match run(self.command("apt-get").args(["update", "-qq", "--error-on=any"])) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => Ok(format!("\n{error}")),
            result => result.map(|_| String::new()),
        }
    }

    /// The first of `names` that exists or, if that only depends on a kernel, the kernel.
    fn resolve(&self, names: &[String]) -> Option<String> {
        names.iter().find_map(|name| {
            let record = run(self.command("apt-cache").args(["show", "--no-all-versions", name])).ok()?;
            let value = |key| record.lines().find_map(|line| line.strip_prefix(key));
            let mut needs = value("Depends: ").unwrap_or_default().split([' ', ',']);
            Some(needs.find(|need| need.starts_with("linux-image-")).or(value("Package: "))?.into())
        })
    }

    /// Turns to the firmware component of the machine's Debian sources, if it has any.
    fn turn_to_firmware(&mut self) -> io::Result<bool> {
        let format =
            ["indextargets", "--format", "$(REPO_URI) $(RELEASE)", "Origin: Debian", "Identifier: Packages"];
        let found = run(self.command("apt-get").args(format))?;
        let signed =
            if Path::new(KEYRING).exists() { format!("[signed-by={KEYRING}] ") } else { String::new() };
        let mut lines: Vec<_> =
            found.lines().map(|source| format!("deb {signed}{source} {FIRMWARE_COMPONENT}\n")).collect();
        lines.dedup();
        let folder = self.folder.join("firmware");
        fs::create_dir_all(folder.join("lists/partial"))?;
        fs::write(folder.join("sources.list"), lines.concat())?;
        let place = folder.display();
        self.options.extend([
            format!("Dir::Etc::SourceList={place}/sources.list"),
            "Dir::Etc::SourceParts=/dev/null".into(),
            format!("Dir::State::Lists={place}/lists"),
            format!("Dir::Cache={place}"),
        ]);
        Ok(!lines.is_empty())
    }
}

/// Undoes the compression that a file's name gives, if any.
pub fn decompressed<'a>(name: &str, source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let source = BufReader::new(source);
    Ok(match name.rsplit('.').next() {
        Some("xz") => Box::new(lzma_rust2::XzReader::new(source, true)),
        Some("zst") => Box::new(ruzstd::decoding::StreamingDecoder::new(source).map_err(io::Error::other)?),
        Some("gz") => Box::new(flate2::read::MultiGzDecoder::new(source)),
        _ => Box::new(source),
    })
}

/// Puts the regular files of a .deb in `tree`, which appears whole or not at all.
fn unpack(package: &Path, tree: &Path) -> io::Result<()> {
    let not_a_package = || io::Error::other("it is not a Debian package");
    let (mut file, mut magic, mut header) = (File::open(package)?, [0; 8], [0; 60]);
    if file.read_exact(&mut magic).is_err() || magic != *b"!<arch>\n" {
        return Err(not_a_package());
    }
    let (name, len) = loop {
        file.read_exact(&mut header).map_err(|_| not_a_package())?;
        let text = |bytes| String::from_utf8_lossy(bytes).trim_end_matches([' ', '/']).to_owned();
        let (name, len) =
            (text(&header[..16]), text(&header[48..58]).parse::<u32>().map_err(|_| not_a_package())?);
        if name.starts_with("data.tar") {
            break (name, len);
        }
        file.seek_relative(i64::from(len) + i64::from(len % 2))?;
    };
    let draft = tempfile::tempdir_in(tree.parent().unwrap_or(tree))?;
    for entry in tar::Archive::new(decompressed(&name, file.take(len.into()))?).entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() {
            entry.unpack_in(draft.path())?;
        }
    }
    let _ = fs::remove_dir_all(tree);
    rustix::fs::syncfs(File::open(&draft)?)?;
    fs::rename(draft.keep(), tree)
}
