//! The TARGET argument and its flags, which every command that needs an app shares.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use tickwell_bundle::Bundle;
use tickwell_bundle::text::{decode, period_ns};
use tickwell_models::{
    Built, Constant, Options, Picture, Precision, Ranges, Recorded, Source, load, stated_pictures,
};
use tickwell_recordings::{ReadFlags, Recording, Remark};

use crate::{Failure, Result, calibration, note};

/// The compiler's answer.
type Verdict = std::result::Result<Loaded, tickwell_models::Error>;
type Parsed<T> = std::result::Result<T, String>;

const DEMO: &str = "demo";

#[derive(Clone, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Target {
    /// An app.toml, a bundle, a bare .onnx, or the word `demo`
    target: PathBuf,
    /// Where a manifest's model files are looked for
    #[arg(long, value_name = "DIR", help_heading = "Model")]
    weights: Option<PathBuf>,
    /// Output OUT feeds input IN on the next tick; it starts at zero [default: pairs proposed from names]
    #[arg(long, value_name = "IN=OUT", value_parser = state, help_heading = "Model")]
    state: Vec<(String, String)>,
    /// Fix or override an input's dimensions
    #[arg(long, value_name = "NAME=2x1x128", value_parser = shape, help_heading = "Model")]
    shape: Vec<(String, Vec<usize>)>,
    /// Pin an input; the value is JSON, or @FILE for a file of it, broadcast to the input's shape
    #[arg(long = "const", value_name = "NAME=VALUE", value_parser = constant, help_heading = "Model")]
    constants: Vec<(String, Constant)>,
    /// Compute only these of a model's outputs, and the state that they need
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', help_heading = "Model")]
    outputs: Vec<String>,
    /// What a picture input is compiled for, as in 1280x720,format=nv12 [default: what its source gives]
    #[arg(long = "picture", value_name = "[NAME=]WxH", value_parser = picture, help_heading = "Model")]
    pictures: Vec<(String, Picture)>,
    /// Whether its pictures stay as they are stated, whatever a recording has.
    #[arg(skip)]
    keeps_pictures: bool,
    /// As in [`Options`].
    #[arg(skip)]
    keeps_old_plan: bool,
    #[command(flatten)]
    tuning: Tuning,
}

/// The flags that apply to the built-in app too.
#[derive(Clone, Copy, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Tuning {
    /// How weights are held: f32, f16 or int8, which is calibrated on --input [default: the app's, or f32]
    #[arg(long, value_name = "TYPE", value_parser = precision, help_heading = "Model")]
    precision: Option<Precision>,
    /// Ticks a second, in place of the app's rate
    #[arg(long, value_name = "HZ", value_parser = rate, help_heading = "Model")]
    rate: Option<f64>,
}

/// A target as a bundle.
pub struct Loaded {
    pub bundle: Bundle,
    /// Every file that was read, the recording included. No output may replace one.
    pub files: Vec<PathBuf>,
}

impl Loaded {
    /// The bundle, ready to run.
    pub fn runtime(&self) -> Result<tickwell_runtime::Bundle> {
        crate::footprint::shrink();
        Ok(tickwell_runtime::Bundle::try_from(self.bundle.clone())?)
    }
}

impl Target {
    pub fn demo(tuning: Tuning) -> Self {
        Self { target: DEMO.into(), tuning, ..Self::default() }
    }

    /// Opens the file that is to feed it, if one is given.
    pub fn recording(&self, path: Option<&Path>, reading: &ReadFlags) -> Result<Option<Recording>> {
        self.recordings(path.map(PathBuf::from).as_slice(), reading)
    }

    /// As [`Self::recording`], for files that are to be joined.
    pub fn recordings(&self, paths: &[PathBuf], reading: &ReadFlags) -> Result<Option<Recording>> {
        Ok((!paths.is_empty()).then(|| Recording::open(paths, self.reading(reading), report)).transpose()?)
    }

    /// `flags`, with what its own say of a recording.
    pub fn reading(&self, flags: &ReadFlags) -> ReadFlags {
        let mut flags = flags.clone();
        flags.has_rate = self.tuning.rate.is_some();
        flags.is_rate_simulated = matches!(self.source(), Source::Demo);
        flags
    }

    /// Whether any flag says how to compile it.
    pub fn has_flags(&self) -> bool {
        let Self {
            target: _,
            weights,
            state,
            shape,
            constants,
            outputs,
            pictures,
            keeps_pictures: _,
            keeps_old_plan: _,
            tuning: Tuning { precision, rate },
        } = self;
        let has_lists =
            !(state.is_empty() && shape.is_empty() && constants.is_empty() && pictures.is_empty());
        has_lists || !outputs.is_empty() || weights.is_some() || precision.is_some() || rate.is_some()
    }

    /// The same, compiled for these pictures.
    pub fn with_pictures(&self, pictures: BTreeMap<String, Picture>) -> Self {
        Self { pictures: self.pictures.iter().cloned().chain(pictures).collect(), ..self.clone() }
    }

    /// The same for a board, whose camera and not a recording says what its pictures are.
    pub fn keeping_pictures(&self) -> Self {
        Self { keeps_pictures: true, ..self.clone() }
    }

    /// The same for a flight record of version 1, whose bits only the plan of its time gives.
    pub fn keeping_old_plan(self) -> Self {
        Self { keeps_old_plan: true, ..self }
    }

    /// The same for the pictures in `recording`, but for those that a flag states.
    fn fitted(&self, recording: Option<&Recording>) -> Result<Self> {
        let mut pictures = BTreeMap::new();
        if let Some(recording) = recording.filter(|_| !self.keeps_pictures) {
            let is_free =
                |input: &String| self.pictures.iter().all(|(name, _)| !name.is_empty() && name != input);
            for input in stated_pictures(self.source()).into_keys().filter(is_free) {
                pictures.extend(recording.picture(&input)?.map(|picture| (input, picture)));
            }
        }
        Ok(self.with_pictures(pictures))
    }

    /// As the user gave it.
    pub fn path(&self) -> &Path {
        &self.target
    }

    /// Compiles or opens it, and prints what was assumed. A recording decides a model's live inputs and their shapes.
    pub fn load(&self, recording: Option<&Recording>) -> Result<Loaded> {
        Ok(self.try_load(recording)??)
    }

    /// As [`Self::load`], for inputs that come from some other kind of file.
    pub fn load_shaped(&self, recorded: &Recorded) -> Result<Loaded> {
        Ok(self.compile(Some(recorded), None)??)
    }

    /// As [`Self::load`], keeping the compiler's refusal apart from wrong usage.
    pub fn try_load(&self, recording: Option<&Recording>) -> Result<Verdict> {
        let mut verdict =
            self.fitted(recording)?.compile(recording.and_then(recorded).as_ref(), recording)?;
        if let (Ok(loaded), Some(recording)) = (&mut verdict, recording) {
            loaded.files.extend_from_slice(recording.files());
        }
        Ok(verdict)
    }

    fn compile(&self, recorded: Option<&Recorded>, recording: Option<&Recording>) -> Result<Verdict> {
        let mut options = self.options()?;
        options.ranges = recording.map(|_| Ranges::Measure);
        let mut built = load(self.source(), &options, recorded);
        if let (Ok(Built { bundle, .. }), Some(recording)) = (&built, recording) {
            recording.follow_sensors(bundle.app());
            if let Some(ranges) = calibration::measure(bundle, recording)? {
                options.ranges = Some(Ranges::Measured(ranges));
                built = load(self.source(), &options, recorded);
            }
        }
        Ok(built.map(|Built { bundle, notes, files }| {
            notes.iter().for_each(|text| note!("note: {text}"));
            Loaded { bundle, files }
        }))
    }

    /// The same app with f32 weights.
    pub fn reference(&self, recording: &Recording) -> Result<Bundle> {
        let mut options = self.fitted(Some(recording))?.options()?;
        options.precision = Some(Precision::F32);
        Ok(load(self.source(), &options, recorded(recording).as_ref())?.bundle)
    }

    fn source(&self) -> Source<'_> {
        if self.target.as_os_str() == DEMO { Source::Demo } else { Source::Path(&self.target) }
    }

    fn options(&self) -> Result<Options> {
        if let Some(folder) = self.weights.as_deref().filter(|folder| !Path::is_dir(folder)) {
            return Err(Failure::at(
                folder,
                "no such folder; --weights names the folder that holds the model files",
            ));
        }
        let mut options = Options::default();
        options.check_devices = Some(tickwell_board::check);
        options.weights = self.weights.clone();
        options.state = by_name("--state", &self.state)?;
        options.shapes = by_name("--shape", &self.shape)?;
        options.constants = by_name("--const", &self.constants)?;
        options.outputs = self.outputs.clone();
        options.keeps_old_plan = self.keeps_old_plan;
        options.pictures = by_name("--picture", &self.pictures)?;
        (options.precision, options.rate_hz) = (self.tuning.precision, self.tuning.rate);
        Ok(options)
    }
}

/// Prints what a recording or an output file has to say.
pub fn report(remark: Remark) {
    match remark {
        Remark::Note(text) => note!("note: {text}"),
        Remark::Warning(text) => crate::warning!("{text}"),
    }
}

fn recorded(recording: &Recording) -> Option<Recorded> {
    Some(Recorded { file: recording.path().display().to_string(), rows: recording.shapes()? })
}

fn by_name<T: Clone + PartialEq>(flag: &str, entries: &[(String, T)]) -> Result<BTreeMap<String, T>> {
    let mut map = BTreeMap::new();
    for (name, value) in entries {
        if map.insert(name.clone(), value.clone()).is_some_and(|earlier| earlier != *value) {
            return Err(Failure::usage(format!("{flag} gives `{name}` two different values; keep one")));
        }
    }
    Ok(map)
}

/// A name may hold `=`, and a shape or a JSON value may not.
fn named<'a>(text: &'a str, form: &str) -> Parsed<(String, &'a str)> {
    let (name, value) =
        text.rsplit_once('=').filter(|(name, _)| !name.is_empty()).ok_or(format!("expected {form}"))?;
    Ok((name.into(), value))
}

fn state(text: &str) -> Parsed<(String, String)> {
    const FORM: &str = "an input and an output, as in h_in=h_out";
    match named(text, FORM)? {
        (_, "") => Err(format!("expected {FORM}")),
        (input, output) => Ok((input, output.into())),
    }
}

fn shape(text: &str) -> Parsed<(String, Vec<usize>)> {
    const FORM: &str = "a name and sizes of at least 1, as in state=2x1x128";
    let (name, sizes) = named(text, FORM)?;
    if sizes.is_empty() || sizes == "scalar" {
        return Ok((name, Vec::new()));
    }
    let sizes = sizes.split(['x', 'X', ',']).map(|size| size.trim().parse().ok().filter(|&size| size > 0));
    Ok((name, sizes.collect::<Option<_>>().ok_or(format!("expected {FORM}"))?))
}

fn constant(text: &str) -> Parsed<(String, Constant)> {
    let parse = |json: &str| json.parse().map_err(|error: tickwell_models::Error| error.to_string());
    if let Some((name, path)) = text.split_once("=@").filter(|(name, _)| !name.is_empty()) {
        let json = constant_file(path).map_err(|error| format!("cannot read {path}: {error}"))?;
        return Ok((name.into(), parse(&json)?));
    }
    let (name, json) = named(text, "a name and a JSON value, as in sr=16000")?;
    Ok((name, parse(json)?))
}

/// Linux limits an argument to 128 KiB, so a larger value comes in a file.
fn constant_file(path: &str) -> io::Result<String> {
    const MOST_MIB: usize = 16;
    let mut bytes = Vec::new();
    if File::open(path)?.take(((MOST_MIB as u64) << 20) + 1).read_to_end(&mut bytes)? > MOST_MIB << 20 {
        return Err(io::Error::other(format!(
            "it has over {MOST_MIB} MiB; put so large a tensor into the model"
        )));
    }
    decode(&bytes)
}

fn picture(text: &str) -> Parsed<(String, Picture)> {
    let (name, picture) = text.split_once('=').filter(|(name, _)| !name.contains(',')).unwrap_or(("", text));
    Ok((name.into(), picture.parse()?))
}

fn precision(text: &str) -> Parsed<Precision> {
    let all = [Precision::F32, Precision::F16, Precision::Int8];
    all.into_iter().find(|precision| precision.to_string() == text).ok_or("expected f32, f16 or int8".into())
}

fn rate(text: &str) -> Parsed<f64> {
    let rate_hz = text.parse().map_err(|_| "expected a number of ticks a second, such as 1000")?;
    period_ns(rate_hz).map(|_| rate_hz)
}
