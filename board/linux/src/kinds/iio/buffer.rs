//! Starting an IIO device's buffer, and reading it a scan at a time.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::attributes::{mounted, offset_and_scale, set_rate};
use super::scan::{Element, lay_out};
use crate::driver::{Reading, Source};
use crate::kinds::inlet::Inlet;
use crate::kinds::node;
use crate::kinds::sysfs::{at, set};

const TIMESTAMP: &str = "timestamp";
/// The kernel's default of two scans would lose some whenever the reader is delayed.
const BUFFER_SCANS: usize = 256;

pub(super) struct Settings {
    /// The device in sysfs.
    pub(super) folder: PathBuf,
    pub(super) node: PathBuf,
    pub(super) channels: Vec<String>,
    pub(super) trigger: Option<String>,
    pub(super) rate_hz: Option<f64>,
    /// How many values the channels must have.
    pub(super) len: usize,
}

/// One element's share of a value: `(raw + offset) * scale`.
#[derive(Clone)]
struct Term {
    element: String,
    /// Which of the element's values.
    at: usize,
    offset: f64,
    scale: f64,
}

pub(super) struct Buffer {
    node: Inlet,
    folder: PathBuf,
    elements: BTreeMap<String, Element>,
    /// The terms that add up to each value.
    values: Vec<Vec<Term>>,
    scan: Vec<u8>,
    filled: usize,
}

/// Turns off the buffer and every element, and gives the elements' names.
fn clear(folder: &Path) -> io::Result<Vec<String>> {
    let (elements, mut names) = (folder.join("scan_elements"), Vec::new());
    let entries = elements.read_dir().map_err(|error| at(&elements, error))?;
    set(&folder.join("buffer/enable"), 0)?;
    for entry in entries {
        let file = entry?.file_name().to_string_lossy().into_owned();
        if let Some(name) = file.strip_prefix("in_").and_then(|rest| rest.strip_suffix("_en")) {
            set(&elements.join(&file), 0)?;
            names.push(name.to_owned());
        }
    }
    names.sort();
    Ok(names)
}

impl Buffer {
    pub(super) fn open(
        Settings { folder, node, channels, trigger, rate_hz, len }: &Settings,
    ) -> io::Result<Self> {
        // Only one program can have the node open, so this comes before any setting is changed.
        let node = node::open(node, false).and_then(Inlet::new).map_err(|error| at(node, error))?;
        let names = clear(folder)?;
        let (elements, values, scan) = Default::default();
        let mut buffer = Self { node, folder: folder.clone(), elements, values, scan, filled: 0 };
        for (index, channel) in channels.iter().enumerate() {
            if channel == TIMESTAMP || channels[..index].contains(channel) {
                return Err(io::Error::other("`channels` names an element twice, or the timestamp"));
            }
            buffer.add_channel(channel, &names)?;
            rate_hz.map(|hz| set_rate(folder, channel, hz)).transpose()?;
        }
        if buffer.values.len() != *len {
            let count = buffer.values.len();
            return Err(io::Error::other(format!(
                "its `channels` have {count} values, and its inputs take {len}"
            )));
        }
        if names.iter().any(|name| name == TIMESTAMP) {
            buffer.elements.insert(TIMESTAMP.into(), Element::enable(folder, TIMESTAMP)?);
        }
        buffer.scan = vec![0; lay_out(buffer.elements.values_mut().collect())];
        buffer.start(trigger.as_deref()).map(|()| buffer)
    }

    /// Enables the elements that `channel` is made of, which must be among `names`.
    fn add_channel(&mut self, channel: &str, names: &[String]) -> io::Result<()> {
        let (mut terms, mut repeat) = (Vec::new(), usize::MAX);
        for (name, weight) in mounted(&self.folder, channel)? {
            if !names.contains(&name) {
                return Err(io::Error::other(format!("it has no channel {name}, only {}", names.join(", "))));
            }
            let (element, (offset, scale)) =
                (Element::enable(&self.folder, &name)?, offset_and_scale(&self.folder, &name)?);
            repeat = repeat.min(element.repeat());
            self.elements.insert(name.clone(), element);
            terms.push(Term { element: name, at: 0, offset, scale: weight * scale });
        }
        if terms.is_empty() {
            return Err(io::Error::other(format!("its mount matrix has a row of zeros for {channel}")));
        }
        self.values
            .extend((0..repeat).map(|at| terms.iter().map(|term| Term { at, ..term.clone() }).collect()));
        Ok(())
    }

    fn start(&self, trigger: Option<&str>) -> io::Result<()> {
        let file = |name| self.folder.join(name);
        trigger.iter().try_for_each(|name| set(&file("trigger/current_trigger"), name))?;
        // The default clock is the wall's, which jumps. Not every device lets either be set.
        _ = set(&file("current_timestamp_clock"), "monotonic");
        _ = set(&file("buffer/length"), BUFFER_SCANS);
        // A reader is woken only when this many scans wait, and an earlier program may have raised it.
        _ = set(&file("buffer/watermark"), 1);
        set(&file("buffer/enable"), 1)
            .map_err(|error| io::Error::other(format!("{error}; it may need a `trigger`")))
    }
}

impl Source for Buffer {
    fn read(&mut self, values: &mut [f32]) -> io::Result<Reading> {
        match self.node.read(&mut self.scan[self.filled..])? {
            Some(0) => return Err(io::Error::other("its buffer has ended")),
            len => self.filled += len.unwrap_or(0),
        }
        if self.filled < self.scan.len() {
            return Ok(Reading::Nothing);
        }
        self.filled = 0;
        let share = |term: &Term| {
            (self.elements[&term.element].raw(&self.scan, term.at) as f64 + term.offset) * term.scale
        };
        for (value, terms) in values.iter_mut().zip(&self.values) {
            *value = terms.iter().map(share).sum::<f64>() as f32;
        }
        Ok(Reading::Sample(self.elements.get(TIMESTAMP).map(|element| element.raw(&self.scan, 0))))
    }

    fn arrival(&self) -> Option<std::time::Instant> {
        self.node.arrival()
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        _ = set(&self.folder.join("buffer/enable"), 0);
    }
}
