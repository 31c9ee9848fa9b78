//! A memory's entries and a layer's weights as the arrays of an `.npz` file. docs/reference/learning.md lists them.

use std::path::Path;

use tickwell_bundle::text::shape_text;
use tickwell_bundle::{Dtype, Metric, Scalar, Tensor, limits};
use tickwell_recordings::npz;
use tickwell_store::memory::{self, Entry, Layer, Memory, Nonce, Taught};

use crate::{Failure, Result};

const NAMES: &str = "names";
/// Ids pass through JSON, whose doubles hold every whole number up to this.
const MOST_ID: i64 = (1 << 53) - 1;
/// No layer learns a root with a larger element, even at the least `ridge`.
const MOST_ROOT: f32 = 1e9;

/// Returns how many there are.
pub fn export_entries(memory: &Memory, file: &Path, store: &Path) -> Result<usize> {
    let (entries, layout) = (memory.entries(), memory.layout());
    let count = entries.len();
    npz::write(file, &[store.into()], |npz| {
        let keys = entries.iter().flat_map(|entry| memory.key(entry));
        npz.array(&Tensor::new("keys", Dtype::F32, &[count, layout.key_len]), keys)?;
        if layout.value_len > 0 {
            let values = entries.iter().flat_map(|entry| memory.value(entry)).copied();
            npz.array(&Tensor::new("values", Dtype::F32, &[count, layout.value_len]), values)?;
        }
        let numbers = |entry: &Entry| {
            let (label, nonce) = (entry.label.map_or(-1, i64::from), entry.nonce.map_or(0, Nonce::bits));
            [label, entry.id as i64, nonce as i64, entry.taught.into(), entry.recalled.into()]
        };
        for (column, name) in ["labels", "ids", "nonces", "taught", "recalled"].into_iter().enumerate() {
            npz.array(
                &Tensor::new(name, Dtype::I64, &[count]),
                entries.iter().map(|entry| numbers(entry)[column]),
            )?;
        }
        npz.array(&Tensor::new("last_id", Dtype::I64, &[]), [memory.last_id() as i64])?;
        npz.array(
            &Tensor::new("pinned", Dtype::Bool, &[count]),
            entries.iter().map(|it| i64::from(it.pinned)),
        )?;
        let names: Vec<_> = entries.iter().map(|entry| entry.name.as_deref().unwrap_or_default()).collect();
        npz.strings(NAMES, &names)
    })?;
    Ok(count)
}

pub fn export_layer(layer: &Layer, file: &Path, store: &Path) -> Result {
    Ok(npz::write(file, &[store.into()], |npz| {
        npz.array(
            &Tensor::new("weights", Dtype::F32, &[layer.outputs, layer.inputs]),
            layer.weights.iter().copied(),
        )?;
        npz.array(&Tensor::new("updates", Dtype::I64, &[]), [i64::from(layer.updates)])?;
        let root = Tensor::new("root", Dtype::F32, &[layer.inputs; 2]);
        layer.root.iter().try_for_each(|values| npz.array(&root, values.iter().copied()))
    })?)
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
        let shape = &array.shape;
        let has_rows = rows == 1 || shape.first() == Some(&rows);
        if !has_rows || Some(shape.iter().product()) != rows.checked_mul(width) {
            let (found, wanted) = (shape_text(shape), shape_text(&[rows, width]));
            return Err(self.refuse(format!("`{name}` has shape {found}, and must have shape {wanted}")));
        }
        let checked = |(at, value): (usize, Scalar)| {
            convert(value.to_f64()).ok_or_else(|| {
                self.refuse(format!("row {} of `{name}` has {value}, which is not {wanted}", at / width))
            })
        };
        let values = array.array().map_err(|error| Failure::at(self.file, error))?;
        values.into_iter().enumerate().map(checked).collect::<Result<_>>().map(Some)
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
    let (source, layout) = (Source { file, arrays: npz::read(file)? }, memory.layout());
    let names =
        source.find(NAMES).map(npz::Entry::strings).transpose().map_err(|error| Failure::at(file, error))?;
    source.allow(&[
        "keys", "values", "labels", NAMES, "pinned", "taught", "recalled", "ids", "nonces", "last_id",
    ])?;
    let rows = match source.find("keys").ok_or_else(|| source.missing("keys"))?.shape[..] {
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
    let nonces = source.whole("nonces", rows, 0, Nonce::MAX as i64)?;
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
        entry.nonce = nonces.as_ref().map(|nonces| Nonce::from_bits(nonces[row] as u64));
        entry.name = names.as_ref().map(|names| names[row].clone()).filter(|name| !name.is_empty());
        entries.push(Taught { entry, key, value: &values[row * layout.value_len..][..layout.value_len] });
    }
    memory::import_entries(store, memory.name(), &entries, last_id, replace)?;
    Ok(rows)
}

/// Without a root, the layer is as unsure of the weights as it is at a cold start.
pub fn import_layer(layer: &Layer, file: &Path, store: &Path) -> Result {
    let source = Source { file, arrays: npz::read(file)? };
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
