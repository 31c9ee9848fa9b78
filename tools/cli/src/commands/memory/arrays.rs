//! A memory's entries and a layer's weights as the arrays of an `.npz` file. docs/memory.md lists them.

use std::io::Write;
use std::path::Path;

use tickwell_bundle::{Dtype, Metric, limits};
use tickwell_models::internal::npy::Header;
use tickwell_models::internal::shape_text;
use tickwell_runtime::internal::memory::{self, Entry, Layer, Memory, Taught};
use zip::ZipWriter;

use crate::atomic::{AtomicFile, Kind};
use crate::npz::{self, Array, text};
use crate::recording::Span;
use crate::{Failure, Result};

const NAMES: &str = "names";
/// Arrays are read as doubles, which hold every whole number up to this.
const MOST_ID: i64 = (1 << 53) - 1;
/// No layer learns a root with a larger element, even at the least `ridge`.
const MOST_ROOT: f32 = 1e9;

/// Returns how many there are.
pub fn export_entries(memory: &Memory, file: &Path, store: &Path) -> Result<usize> {
    let (entries, layout) = (memory.entries(), memory.layout());
    let count = entries.len();
    AtomicFile::prepare_as(Kind::Npz, file, &[store.into()])?.write(|file| {
        let mut archive = ZipWriter::new(file);
        let bytes =
            |values: &mut dyn Iterator<Item = f32>| values.flat_map(f32::to_le_bytes).collect::<Vec<_>>();
        npz::start_array(&mut archive, "keys", Dtype::F32, &[count, layout.key_len])?;
        entries.iter().try_for_each(|entry| archive.write_all(&bytes(&mut memory.key(entry))))?;
        if layout.value_len > 0 {
            npz::start_array(&mut archive, "values", Dtype::F32, &[count, layout.value_len])?;
            entries
                .iter()
                .try_for_each(|entry| archive.write_all(&bytes(&mut memory.value(entry).iter().copied())))?;
        }
        let numbers = |entry: &Entry| {
            [entry.label.map_or(-1, i64::from), entry.id as i64, entry.taught.into(), entry.recalled.into()]
        };
        for (column, name) in ["labels", "ids", "taught", "recalled"].into_iter().enumerate() {
            npz::start_array(&mut archive, name, Dtype::I64, &[count])?;
            entries.iter().try_for_each(|entry| archive.write_all(&numbers(entry)[column].to_le_bytes()))?;
        }
        npz::start_array(&mut archive, "last_id", Dtype::I64, &[])?;
        archive.write_all(&memory.last_id().to_le_bytes())?;
        npz::start_array(&mut archive, "pinned", Dtype::Bool, &[count])?;
        entries.iter().try_for_each(|entry| archive.write_all(&[entry.pinned.into()]))?;
        let names: Vec<_> = entries.iter().map(|entry| entry.name.as_deref().unwrap_or_default()).collect();
        text::write(&mut archive, NAMES, &names)?;
        Ok(archive.finish().map(drop)?)
    })?;
    Ok(count)
}

pub fn export_layer(layer: &Layer, file: &Path, store: &Path) -> Result {
    let array = |name: &str, dtype, shape: &[usize], values: &[f32]| Array {
        name: name.into(),
        dtype,
        shape: shape.into(),
        values: values.into(),
    };
    let mut arrays = vec![
        array("weights", Dtype::F32, &[layer.outputs, layer.inputs], &layer.weights),
        array("updates", Dtype::I64, &[], &[layer.updates as f32]),
    ];
    arrays.extend(layer.root.iter().map(|root| array("root", Dtype::F32, &[layer.inputs; 2], root)));
    npz::write_all(file, &arrays, &[store.into()])
}

/// The arrays of a file that is being imported.
struct Source<'a> {
    file: &'a Path,
    arrays: Vec<npz::Entry>,
}

impl Source<'_> {
    fn refuse(&self, why: String) -> Failure {
        Failure::at(self.file, format!("{why}; `tickwell memory export` writes a file of the right form"))
    }

    fn allow(&self, known: &[&str]) -> Result {
        match self.arrays.iter().find(|array| !known.contains(&array.name.as_str())) {
            Some(array) => {
                Err(self.refuse(format!("the array {:?} is not one of {}", array.name, known.join(", "))))
            }
            None => Ok(()),
        }
    }

    fn find(&self, name: &str) -> Option<&npz::Entry> {
        self.arrays.iter().find(|array| array.name == name)
    }

    /// An array of `rows` rows of `width` elements, each of which `convert` takes as `wanted`.
    fn read<T>(
        &self,
        name: &str,
        [rows, width]: [usize; 2],
        wanted: &str,
        convert: impl Fn(f64) -> Option<T>,
    ) -> Result<Option<Vec<T>>> {
        let Some(array) = self.find(name) else { return Ok(None) };
        let Header { shape, element, .. } = &array.header;
        let has_rows = rows == 1 || shape.first() == Some(&rows);
        if !has_rows || Some(array.header.elements()) != rows.checked_mul(width) {
            let (found, wanted) = (shape_text(shape), shape_text(&[rows, width]));
            return Err(self.refuse(format!("`{name}` has shape {found}, and must have shape {wanted}")));
        }
        let read = || {
            array.check_resident("for an array that is read whole")?;
            array.verify()?;
            Header { fortran_order: false, ..array.header.clone() }.read_data(&mut array.data()?)
        };
        let data = read().map_err(|error| Failure::at(self.file, array.blame(error)))?;
        let checked = |(at, bytes)| {
            let value = element.decode(bytes);
            convert(value).ok_or_else(|| {
                self.refuse(format!("row {} of `{name}` has {value}, which is not {wanted}", at / width))
            })
        };
        data.chunks_exact(element.bytes()).enumerate().map(checked).collect::<Result<_>>().map(Some)
    }

    fn floats(&self, name: &str, shape: [usize; 2]) -> Result<Option<Vec<f32>>> {
        self.read(name, shape, "a finite 32-bit float", |value| {
            Some(value as f32).filter(|value| value.is_finite())
        })
    }

    fn whole(&self, name: &str, rows: usize, least: i64, most: i64) -> Result<Option<Vec<i64>>> {
        let fits = |value: &f64| value.fract() == 0.0 && (least as f64..=most as f64).contains(value);
        let wanted = format!("a whole number from {least} to {most}");
        self.read(name, [rows, 1], &wanted, |value| Some(value).filter(fits).map(|value| value as i64))
    }

    fn missing(&self, name: &str) -> Failure {
        self.refuse(format!("it has no array `{name}`"))
    }
}

/// Returns how many there are.
pub fn import_entries(memory: &Memory, file: &Path, store: &Path, replace: bool) -> Result<usize> {
    let (arrays, names) = text::entries_with(file, NAMES)?;
    let (source, layout) = (Source { file, arrays }, memory.layout());
    source.allow(&["keys", "values", "labels", NAMES, "pinned", "taught", "recalled", "ids", "last_id"])?;
    let rows = match source.find("keys").ok_or_else(|| source.missing("keys"))?.header.shape[..] {
        [length] if length == layout.key_len => 1,
        ref shape => shape.first().copied().unwrap_or(1),
    };
    let keys = source.floats("keys", [rows, layout.key_len])?.unwrap_or_default();
    let values = match source.floats("values", [rows, layout.value_len])? {
        None if layout.value_len > 0 => return Err(source.missing("values")),
        values => values.unwrap_or_default(),
    };
    if let Some(count) = names.as_ref().map(Vec::len).filter(|&count| count != rows) {
        return Err(source.refuse(format!("it has {count} `{NAMES}` for {rows} keys")));
    }
    let labels = source.whole("labels", rows, -1, i64::from(limits::EXACT_INTEGER) - 1)?;
    let pinned = source.whole("pinned", rows, 0, 1)?;
    let (taught, recalled) = (
        source.whole("taught", rows, 0, u32::MAX.into())?,
        source.whole("recalled", rows, 0, u32::MAX.into())?,
    );
    let ids = source.whole("ids", rows, 0, MOST_ID)?;
    let last_id = source.whole("last_id", 1, 0, MOST_ID)?.map_or(0, |id| id[0] as u64);
    let mut entries = Vec::with_capacity(rows);
    for (row, key) in keys.chunks(layout.key_len).enumerate() {
        if layout.metric == Metric::Cosine && key.iter().all(|&value| value == 0.0) {
            return Err(Failure::at(
                file,
                format!("key {row} is all zeros, so it has no cosine with any other; drop it"),
            ));
        }
        let number =
            |column: &Option<Vec<i64>>| column.as_ref().and_then(|column| u32::try_from(column[row]).ok());
        let mut entry = Entry::default();
        entry.id = ids.as_ref().map_or(0, |ids| ids[row] as u64);
        (entry.label, entry.pinned) = (number(&labels), number(&pinned) == Some(1));
        (entry.taught, entry.recalled) = (number(&taught).unwrap_or(1), number(&recalled).unwrap_or(0));
        entry.name = names.as_ref().map(|names| names[row].clone()).filter(|name| !name.is_empty());
        entries.push(Taught { entry, key, value: &values[row * layout.value_len..][..layout.value_len] });
    }
    memory::import_entries(store, memory.name(), &entries, last_id, replace)?;
    Ok(rows)
}

/// Without a root, the layer is as unsure of the weights as it is at a cold start.
pub fn import_layer(layer: &Layer, file: &Path, store: &Path) -> Result {
    let arrays = Span::open(file).and_then(|span| npz::entries(&span));
    let source = Source { file, arrays: arrays.map_err(|error| Failure::at(file, error))? };
    source.allow(&["weights", "root", "updates"])?;
    let weights = source.floats("weights", [layer.outputs, layer.inputs])?;
    let weights = weights.ok_or_else(|| source.missing("weights"))?;
    let root = source.floats("root", [layer.inputs; 2])?.filter(|_| layer.root.is_some());
    let updates =
        source.whole("updates", 1, 0, limits::EXACT_INTEGER.into())?.map(|updates| updates[0] as u32);
    let updates = match (&layer.root, &root) {
        (Some(_), None) => 0,
        _ => updates.unwrap_or(1),
    };
    if let Some(root) = root.as_ref().filter(|_| updates > 0) {
        let peak =
            |input| root.iter().skip(input).step_by(layer.inputs).fold(0.0, |a: f32, b| a.max(b.abs()));
        if let Some(input) = (0..layer.inputs).find(|&input| peak(input) == 0.0 || peak(input) > MOST_ROOT) {
            let why =
                format!("column {input} of `root` is all zeros or over {MOST_ROOT:e}, so it could not learn");
            return Err(Failure::at(file, format!("{why}; leave `root` out")));
        }
    }
    Ok(memory::import_layer(store, &Layer { weights, root, updates, ..layer.clone() })?)
}
