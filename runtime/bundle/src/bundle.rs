//! What the sections of a bundle mean: an app, its plan, and the sources to make both again.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tickwell_plan::{Invalid, Plan, Sizes};

use crate::container::{Container, Tag};
use crate::{App, Error, KernelInfo, limits, v1, v1_ports, validate};

const APP: Tag = *b"APP ";
const PLAN: Tag = *b"PLAN";
const INITIAL_STATE: Tag = *b"INIT";
const KERNELS: Tag = *b"KERN";
const RECIPE: Tag = *b"RCPE";
const FILE_NAMES: Tag = *b"NAME";
const FILE: Tag = *b"FILE";

/// All that the compiler read, so that a later one can build the same app.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sources {
    /// The compiler's options. Only the compiler interprets them.
    pub recipe: Vec<u8>,
    /// The manifest, models and side files, by the compiler's names for them. These are never paths to open.
    pub files: BTreeMap<String, Vec<u8>>,
}

impl Sources {
    /// The sources in a bundle file, whichever version its plan has.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::read(&Container::open(path)?)
    }

    fn read(file: &Container) -> Result<Self, Error> {
        let names: Vec<String> = from_json(file, FILE_NAMES)?;
        let bodies = || file.sections().filter(|(tag, _)| *tag == FILE).map(|(_, body)| body);
        if names.len() != bodies().count() || names.len() > limits::SOURCE_FILES {
            return Err(Error::Damaged("its source files do not match their names".into()));
        }
        let files = names.into_iter().zip(bodies().map(<[u8]>::to_vec)).collect();
        Ok(Self { recipe: file.section(RECIPE)?.to_vec(), files })
    }
}

/// What a bundle is made of.
#[derive(Clone, Copy)]
pub struct Parts<'a> {
    /// The description.
    pub app: &'a App,
    /// The plan's words.
    pub plan: &'a [u32],
    /// The whole state region at a cold start, or nothing if it is all zero.
    pub initial_state: &'a [f32],
    /// What each of the plan's kernels does.
    pub kernels: &'a [KernelInfo],
    /// What it was compiled from.
    pub sources: &'a Sources,
}

/// A compiled app, checked against its plan.
#[derive(Clone)]
pub struct Bundle {
    file: Container,
    app: App,
    sizes: Sizes,
    weight_bytes: usize,
    kernel_count: usize,
}

impl Bundle {
    /// Encodes the parts, and checks them as a reader will.
    pub fn new(parts: Parts<'_>) -> Result<Self, Error> {
        let files = &parts.sources.files;
        if files.len() > limits::SOURCE_FILES {
            let (count, limit) = (files.len(), limits::SOURCE_FILES);
            return Err(Error::Invalid(format!("it has {count} source files, over the limit of {limit}")));
        }
        let (app, kernels) = (to_json(parts.app)?, to_json(&parts.kernels)?);
        let names = to_json(&files.keys().collect::<Vec<_>>())?;
        let mut sections: Vec<(Tag, &[u8])> = vec![
            (APP, &app),
            (PLAN, bytemuck::cast_slice(parts.plan)),
            (INITIAL_STATE, bytemuck::cast_slice(parts.initial_state)),
            (KERNELS, &kernels),
            (RECIPE, &parts.sources.recipe),
            (FILE_NAMES, &names),
        ];
        sections.extend(files.values().map(|body| (FILE, body.as_slice())));
        Self::check(Container::build(&sections)?)
    }

    /// Reads and checks a bundle file.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::check(Container::open(path)?)
    }

    /// Copies and checks the bytes of a bundle file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        Self::check(Container::from_bytes(bytes)?)
    }

    fn check(file: Container) -> Result<Self, Error> {
        let plan = Plan::verify(words::<u32>(&file, PLAN)?).map_err(|invalid| match invalid {
            Invalid::Version { found } => Error::PlanVersion(found),
            other => Error::Damaged(format!("its plan does not verify ({other})")),
        })?;
        let (sizes, weight_bytes, kernel_count) = (plan.sizes(), plan.weight_bytes(), plan.kernels());
        let (length, limit) = (file.section(APP)?.len(), limits::DESCRIPTION_BYTES);
        if length > limit {
            return Err(Error::Invalid(format!(
                "its description takes {length} bytes, over the limit of {limit}"
            )));
        }
        let mut app = from_json(&file, APP)?;
        if file.version() == 1 {
            v1::upgrade(&mut app);
        }
        if v1_ports::is_needed(&app, plan.words()) {
            return Self::check(with_typed_ports(&file, app)?);
        }
        validate::app(&app, sizes, words(&file, INITIAL_STATE)?).map_err(Error::Invalid)?;
        Ok(Self { file, app, sizes, weight_bytes, kernel_count })
    }

    /// The same plan and sources under another description, as when a flag overrides a setting for one run.
    pub fn with_app(&self, app: &App) -> Result<Self, Error> {
        let json = to_json(app)?;
        let replace = |(tag, body)| if tag == APP { (tag, json.as_slice()) } else { (tag, body) };
        Self::check(Container::build(&self.file.sections().map(replace).collect::<Vec<_>>())?)
    }

    /// The bundle file. The same parts always give the same bytes.
    pub fn as_bytes(&self) -> &[u8] {
        self.file.bytes()
    }

    /// The format version of the file.
    pub fn version(&self) -> u32 {
        self.file.version()
    }

    /// The description.
    pub fn app(&self) -> &App {
        &self.app
    }

    /// The plan's words, which verify.
    pub fn plan(&self) -> &[u32] {
        words(&self.file, PLAN).expect("checked when the bundle was made")
    }

    /// The lengths of the plan's regions.
    pub fn sizes(&self) -> Sizes {
        self.sizes
    }

    /// Bytes of weights in the plan.
    pub fn weight_bytes(&self) -> usize {
        self.weight_bytes
    }

    /// The state region at a cold start: `sizes().state` words, valid in each port and zero between ports.
    pub fn initial_state(&self) -> Vec<f32> {
        match words(&self.file, INITIAL_STATE).expect("checked when the bundle was made") {
            [] => vec![0.0; self.sizes.state],
            values => values.to_vec(),
        }
    }

    /// What [`kernels`](Self::kernels) parses.
    pub fn kernels_json(&self) -> Result<&[u8], Error> {
        self.file.section(KERNELS)
    }

    /// One entry for each kernel of the plan. Parsed on demand, since only profiles need it.
    pub fn kernels(&self) -> Result<Vec<KernelInfo>, Error> {
        let kernels: Vec<KernelInfo> = from_json(&self.file, KERNELS)?;
        if kernels.len() != self.kernel_count {
            return Err(Error::Damaged("its list of kernels does not match its plan".into()));
        }
        Ok(kernels)
    }

    /// A copy of what it was compiled from.
    pub fn sources(&self) -> Result<Sources, Error> {
        Sources::read(&self.file)
    }
}

impl fmt::Debug for Bundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bundle").field("app", &self.app).field("sizes", &self.sizes).finish_non_exhaustive()
    }
}

/// The file with its version 1 plan rewritten, so that each port has its own type.
fn with_typed_ports(file: &Container, mut app: App) -> Result<Container, Error> {
    let (plan, initial) = (words(file, PLAN)?, words(file, INITIAL_STATE)?);
    let new = v1_ports::retype(&mut app, plan, initial, from_json(file, KERNELS)?)
        .ok_or_else(|| Error::Invalid("its tensors do not fit its plan".into()))?;
    let (app, kernels) = (to_json(&app)?, to_json(&new.kernels)?);
    let replace = |(tag, body)| match tag {
        APP => (tag, app.as_slice()),
        PLAN => (tag, bytemuck::cast_slice(&new.plan)),
        INITIAL_STATE => (tag, bytemuck::cast_slice(&new.initial_state)),
        KERNELS => (tag, kernels.as_slice()),
        _ => (tag, body),
    };
    Container::build(&file.sections().map(replace).collect::<Vec<_>>())
}

fn words<T: bytemuck::Pod>(file: &Container, tag: Tag) -> Result<&[T], Error> {
    bytemuck::try_cast_slice(file.section(tag)?)
        .map_err(|_| Error::Damaged(format!("its {} section is not whole words", tag.escape_ascii())))
}

fn from_json<T: DeserializeOwned>(file: &Container, tag: Tag) -> Result<T, Error> {
    serde_json::from_slice(file.section(tag)?)
        .map_err(|error| Error::Damaged(format!("its {} section is malformed ({error})", tag.escape_ascii())))
}

fn to_json(value: &impl Serialize) -> Result<Vec<u8>, Error> {
    serde_json::to_vec(value).map_err(|error| Error::Invalid(error.to_string()))
}
