//! Packs the firmware's sources for the command to carry, so that an installed command can build the firmware
//! that matches it. By then the checkout may be gone, or have changed.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use flate2::Compression;
use flate2::write::DeflateEncoder;

/// Dependencies run one way, so these hold every crate that the firmware needs.
const SOURCES: [&str; 4] = ["runtime", "board", "Cargo.toml", "Cargo.lock"];

fn collect(path: PathBuf, files: &mut Vec<PathBuf>) -> io::Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| collect(entry?.path(), files));
    }
    let is_source = path.extension().is_some_and(|extension| {
        ["rs", "toml", "lock", "json", "txt", "msg"].iter().any(|&e| extension == e)
    });
    files.extend(is_source.then_some(path));
    Ok(())
}

fn main() -> io::Result<()> {
    let folder = |name| PathBuf::from(env::var_os(name).expect("cargo sets it"));
    let (package, mut files) = (folder("CARGO_MANIFEST_DIR"), Vec::new());
    let root = package.ancestors().nth(2).unwrap_or(Path::new("/"));
    println!("cargo::rerun-if-changed=build.rs");
    for name in SOURCES {
        println!("cargo::rerun-if-changed=../../{name}");
        collect(root.join(name), &mut files)?;
    }
    files.sort();
    let mut list = String::new();
    for (index, file) in files.iter().enumerate() {
        let packed = folder("OUT_DIR").join(format!("{index}.deflate"));
        let mut encoder = DeflateEncoder::new(fs::File::create(&packed)?, Compression::new(3));
        io::copy(&mut fs::File::open(file)?, &mut encoder)?;
        encoder.finish()?;
        list += &format!("({:?}, include_bytes!({packed:?})),\n", file.strip_prefix(root).unwrap_or(file));
    }
    fs::write(folder("OUT_DIR").join("firmware_sources.rs"), format!("&[{list}]"))
}
