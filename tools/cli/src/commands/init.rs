//! `tickwell init`: writes a commented manifest for a model, and says whether it compiles as it stands.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Component, Path, PathBuf};

use tickwell_models::{Options, draft};
use tickwell_recordings::extension;

use crate::{Failure, Result, note, out};

#[derive(clap::Args)]
pub struct Args {
    /// The ONNX file
    model: PathBuf,
    /// The manifest to write, which must not exist yet, or `-` for standard output
    #[arg(short, long, value_name = "FILE", default_value = "app.toml")]
    output: PathBuf,
    /// Ticks a second. A robot's policy needs the rate that it was trained at
    #[arg(long, value_name = "HZ")]
    rate: Option<f64>,
}

pub fn run(Args { model, output, rate }: Args) -> Result {
    if output.as_os_str() == "-" {
        out!("{}", manifest(&model, Path::new("."), rate)?.trim_end());
        return Ok(());
    }
    let output = if output.is_dir() { output.join("app.toml") } else { output };
    if extension(&output) != "toml" {
        return Err(Failure::at(&output, "a manifest's name must end in .toml"));
    }
    let folder = output.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    create(&output, &manifest(&model, folder, rate)?).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => {
            Failure::at(&output, "it exists, and is not replaced; choose another name with --output")
        }
        _ => Failure::new(format!("cannot write {}: {error}", output.display())),
    })?;
    match tickwell_models::compile(&output, &Options::default()) {
        Ok(_) => out!(
            "wrote {}, which compiles; check its state pairs, then describe its inputs",
            output.display()
        ),
        Err(error) => {
            out!("wrote {}, which does not compile yet", output.display());
            note!("{error}");
        }
    }
    Ok(())
}

/// The text of a manifest that is to lie in `folder`.
fn manifest(model: &Path, folder: &Path, rate: Option<f64>) -> Result<String> {
    let folder = folder.canonicalize().map_err(|error| {
        Failure::new(format!("cannot write in {}: {error}; create that folder first", folder.display()))
    })?;
    let file = seen_from(&folder, model)
        .map_err(|error| Failure::new(format!("cannot read {}: {error}", model.display())))?;
    let file =
        file.to_str().ok_or_else(|| Failure::at(model, "a manifest holds only UTF-8 paths; rename it"))?;
    let (text, notes) = draft(model, file, rate)?;
    notes.iter().for_each(|remark| note!("note: {remark}"));
    Ok(text)
}

/// The way from a canonical `folder` to `file`, so that the two can be moved together.
///
/// A link to the file itself is kept, since external weights are looked for beside the link.
fn seen_from(folder: &Path, file: &Path) -> io::Result<PathBuf> {
    let file = std::path::absolute(file)?;
    let (home, name) = file.parent().zip(file.file_name()).ok_or(ErrorKind::IsADirectory)?;
    let home = home.canonicalize()?;
    let shared = folder.components().zip(home.components()).take_while(|(a, b)| a == b).count();
    if shared == 1 {
        return Ok(home.join(name));
    }
    let up = folder.components().skip(shared).map(|_| Component::ParentDir);
    Ok(up.chain(home.components().skip(shared)).collect::<PathBuf>().join(name))
}

fn create(path: &Path, text: &str) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    file.write_all(text.as_bytes()).and_then(|()| file.sync_all()).inspect_err(|_| _ = fs::remove_file(path))
}
