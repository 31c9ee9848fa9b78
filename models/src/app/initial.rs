//! The state at a cold start, from the values and files that `initial` keys give.

use std::io::{self, Cursor, Read};

use half::f16;
use ndarray::{ArrayD, ShapeBuilder};
use npyz::{NpyFile, Order};
use tickwell_bundle::text::shape_text;
use tickwell_bundle::{Port, Scalar, State, shape};

use super::files::{Files, initial_role};
use super::ports::table;
use crate::constant::Constant;
use crate::manifest::{Initial, Manifest};
use crate::problem::Problem;

/// The state region of `length` words at a cold start.
pub(super) fn region(
    manifest: &Manifest,
    state: &[State],
    length: usize,
    files: &mut Files,
) -> Result<Vec<f32>, Problem> {
    let mut region = vec![0.0; length];
    for State { port, range, .. } in state {
        let Some(initial) = table(&manifest.state, port).and_then(|table| table.initial.as_ref()) else {
            continue;
        };
        let value = match &initial.value {
            Initial::Values(constant) => constant.clone(),
            Initial::File(file) => {
                let path = files.beside_manifest(file);
                let array = files
                    .read(&initial_role(&port.name), &path)
                    .and_then(|file| array(&file.to_vec()?, port));
                array.map_err(|error| initial.problem(format!("cannot read {}: {error}", path.display())))?
            }
        };
        let values = initial.with(value).held(&port.name, port.dtype, &port.shape)?;
        for (index, &value) in values.iter().cycle().take(port.elements()).enumerate() {
            if range.as_ref().is_some_and(|range| !range.contains(index, value.to_f32())) {
                return Err(
                    initial.problem(format!("`{}` would start at {value}, outside its range", port.name))
                );
            }
            port.span().set(&mut region, index, value).map_err(|unfit| initial.problem(unfit.to_string()))?;
        }
    }
    Ok(region)
}

/// The array in a `.npy` file, or the one named after the port in a `.npz` file.
fn array(bytes: &[u8], port: &Port) -> io::Result<Constant> {
    if !bytes.starts_with(b"PK") {
        return npy(bytes, port);
    }
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes))?;
    let index = archive.index_for_name(&format!("{}.npy", port.name));
    let mut entry = archive
        .by_index(index.ok_or_else(|| io::Error::other(format!("it has no array `{}`", port.name)))?)?;
    let constant = npy(&mut entry, port)?;
    // The checksum is compared at the end of the entry.
    entry.read(&mut [0]).map(|_| constant)
}

fn npy(reader: impl Read, port: &Port) -> io::Result<Constant> {
    let file = NpyFile::new(reader)?;
    let shape: Vec<usize> = file.shape().iter().map(|&size| size as usize).collect();
    if shape::elements(&shape).is_none_or(|elements| elements > port.elements()) {
        let (found, wanted) = (shape_text(&shape), shape_text(&port.shape));
        return Err(io::Error::other(format!(
            "its shape is {found}, and `{}` has shape {wanted}",
            port.name
        )));
    }
    let layout = shape.clone().set_f(file.order() == Order::Fortran);
    let array = ArrayD::from_shape_vec(layout, scalars(file)?).map_err(io::Error::other)?;
    Ok(Constant { shape, values: array.iter().copied().collect() })
}

fn scalars(file: NpyFile<impl Read>) -> io::Result<Vec<Scalar>> {
    macro_rules! read_as {
        ($($type:ty)* => $wide:ty) => {$(
            if <$type as npyz::Deserialize>::reader(&file.dtype()).is_ok() {
                let widen = |value: $type| <$wide>::try_from(value).map(Scalar::from).map_err(io::Error::other);
                return file.into_vec()?.into_iter().map(widen).collect();
            }
        )*};
    }
    read_as!(f16 f32 f64 => f64);
    read_as!(bool u8 u16 u32 u64 i8 i16 i32 i64 => i64);
    Err(io::Error::other(format!("its type is {}, which is no number", file.dtype().descr())))
}
