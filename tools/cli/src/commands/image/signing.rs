//! The flags that turn a target into a signed app.

use std::path::PathBuf;

use tickwell_bundle::text::duration_ns;
use tickwell_firmware::update::{Package, Source, Terms};
use tickwell_image::{is_update, key_path, public_key, read_update, sign};
use tickwell_models::is_demo;
use tickwell_recordings::ReadFlags;
use tickwell_runtime::OnMismatch;

use super::terminal::Terminal;
use crate::target::{Loaded, Target};
use crate::{Failure, Result, note};

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Signing {
    #[command(flatten)]
    target: Target,
    /// The secret key [default: ~/.config/tickwell/update.key]
    #[arg(long, value_name = "FILE")]
    pub key: Option<PathBuf>,
    /// A recording whose first rows become the self-test [default: made-up rows]
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    #[command(flatten)]
    reading: ReadFlags,
    /// If the board's state belongs to another model: refuse, carry it over, or reset it [default: refuse]
    #[arg(long, value_name = "refuse|carry|reset", value_parser = mismatch)]
    on_mismatch: Option<OnMismatch>,
}

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Trial {
    /// How long the update must run before it is kept
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = trial)]
    trial: u64,
    /// The share of deadlines that it may miss in that time
    #[arg(long, value_name = "PERCENT", default_value = "0.1%", value_parser = percent)]
    allow_misses: f64,
}

impl Trial {
    /// The first app of an image has no trial, unless it is sent as an update later.
    pub const USUAL: Self = Self { trial: 10_000, allow_misses: 0.1 };
}

fn mismatch(text: &str) -> std::result::Result<OnMismatch, &'static str> {
    serde_json::from_value(text.into()).map_err(|_| "choose refuse, carry or reset")
}

fn trial(text: &str) -> std::result::Result<u64, String> {
    let milliseconds = Some(duration_ns(text)? / 1_000_000);
    milliseconds.filter(|ms| (100..=86_400_000).contains(ms)).ok_or("it must be from 100ms to a day".into())
}

pub fn percent(text: &str) -> std::result::Result<f64, &'static str> {
    let number =
        text.strip_suffix('%').and_then(|number| number.trim().parse().ok()).or((text == "0").then_some(0.0));
    number
        .filter(|number| (0.0..=100.0).contains(number))
        .ok_or("expected a share from 0% to 100%, such as 0.1%")
}

/// A signed app, and the files that it was made from.
pub struct Signed {
    pub package: Package,
    pub files: Vec<PathBuf>,
}

impl Signing {
    /// For an image: the target may be signed already, and then needs no key. A missing default key is made.
    pub fn first_app(&self) -> Result<Signed> {
        let path = self.target.path();
        if !is_update(path) {
            return self.sign_with(&Trial::USUAL, true);
        }
        if self.target.has_flags() || self.input.is_some() || self.on_mismatch.is_some() {
            let why =
                "it is signed already, so no flag can change its app; give those to `tickwell image sign`";
            return Err(Failure::at(path, why));
        }
        let trusted = self.key.as_deref().map(public_key).transpose()?;
        Ok(Signed { package: read_update(path, trusted)?, files: vec![path.into()] })
    }

    /// For a microcontroller, which takes no updates and so checks no signature.
    pub fn unsigned(&self) -> Result<(Loaded, OnMismatch)> {
        if self.key.is_some() {
            return Err(Failure::usage("--key is only for a board that runs Linux"));
        }
        let recording = self.target.recording(self.input.as_deref(), &self.reading)?;
        Ok((self.target.keeping_pictures().load(recording.as_ref())?, self.on_mismatch.unwrap_or_default()))
    }

    pub fn sign(&self, trial: &Trial) -> Result<Signed> {
        self.sign_with(trial, false)
    }

    fn sign_with(&self, trial: &Trial, may_make_key: bool) -> Result<Signed> {
        let recording = self.target.recording(self.input.as_deref(), &self.reading)?;
        let loaded = self.target.keeping_pictures().load(recording.as_ref())?;
        let app = loaded.bundle.app();
        let source = Source::of(app, is_demo(&loaded.bundle));
        let rows = recording.as_ref().map(|recording| recording.rows(app)).transpose()?;
        let terms = Terms {
            source,
            on_mismatch: self.on_mismatch.unwrap_or_default(),
            trial_ms: trial.trial,
            allowed_miss_percent: trial.allow_misses,
        };
        let key = || key_path(self.key.as_deref(), may_make_key, &Terminal);
        let (package, path) = sign(&loaded.bundle, terms, rows.map(|rows| Box::new(rows) as _), key)?;
        if source == Source::Link {
            note!(
                "note: `{}` names no sensor, so the board will wait for rows from `tickwell serial PORT feed`",
                app.name
            );
        }
        Ok(Signed { package, files: loaded.files.into_iter().chain([path]).collect() })
    }
}
