//! `.npy` and `.npz` files, in the forms that NumPy writes.

use std::collections::BTreeMap;
use std::io::{Cursor, Read, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

/// An array as its file holds it.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    /// NumPy's name for its type, such as `<f4`.
    pub descr: String,
    /// Whether the first axis varies fastest in `data`.
    pub fortran_order: bool,
    /// Its dimensions.
    pub shape: Vec<usize>,
    /// Its bytes.
    pub data: Vec<u8>,
}

impl Array {
    /// A row-major array of any type.
    pub fn raw(descr: &str, shape: &[usize], data: impl IntoIterator<Item = u8>) -> Self {
        Self {
            descr: descr.into(),
            fortran_order: false,
            shape: shape.into(),
            data: data.into_iter().collect(),
        }
    }

    /// A `float32` array.
    pub fn f32(shape: &[usize], values: &[f32]) -> Self {
        assert_eq!(shape.iter().product::<usize>(), values.len());
        Self::raw("<f4", shape, values.iter().flat_map(|value| value.to_le_bytes()))
    }

    /// An `int64` array.
    pub fn i64(shape: &[usize], values: &[i64]) -> Self {
        assert_eq!(shape.iter().product::<usize>(), values.len());
        Self::raw("<i8", shape, values.iter().flat_map(|value| value.to_le_bytes()))
    }

    /// The values of a `float32` array.
    #[track_caller]
    pub fn values(&self) -> Vec<f32> {
        assert_eq!(self.descr, "<f4");
        self.data.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
    }

    /// As `np.save` writes it.
    pub fn to_npy(&self) -> Vec<u8> {
        let sizes: Vec<String> = self.shape.iter().map(usize::to_string).collect();
        let shape = sizes.join(", ") + if sizes.len() == 1 { "," } else { "" };
        let (descr, order) = (&self.descr, if self.fortran_order { "True" } else { "False" });
        let header = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape}), }}");
        [b"\x93NUMPY\x01\x00\xf6\x00".as_slice(), format!("{header:245}\n").as_bytes(), &self.data].concat()
    }

    /// Reads a row-major file of version 1.
    pub fn from_npy(bytes: &[u8]) -> Self {
        assert!(bytes.starts_with(b"\x93NUMPY\x01\x00"));
        let (header, data) = bytes[10..].split_at(u16::from_le_bytes([bytes[8], bytes[9]]).into());
        let header = std::str::from_utf8(header).unwrap();
        assert!(header.contains("'fortran_order': False"));
        let between = |open, close| header.split_once(open).unwrap().1.split_once(close).unwrap().0;
        let sizes = between("'shape': (", ")").split_terminator(',').map(|size| size.trim().parse().unwrap());
        Self::raw(between("'descr': '", "'"), &sizes.collect::<Vec<_>>(), data.iter().copied())
    }
}

/// As `np.savez` or `np.savez_compressed` writes them, with zip64 fields.
pub fn encode(arrays: &[(&str, Array)], compressed: bool) -> Vec<u8> {
    let method = if compressed { CompressionMethod::DEFLATE } else { CompressionMethod::STORE };
    let options = SimpleFileOptions::DEFAULT.compression_method(method).large_file(true);
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, array) in arrays {
        archive.start_file(format!("{name}.npy"), options).unwrap();
        archive.write_all(&array.to_npy()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// Every array of an `.npz` file.
pub fn decode(bytes: &[u8]) -> BTreeMap<String, Array> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).unwrap();
    let count = archive.len();
    let member = |index| {
        let (mut member, mut bytes) = (archive.by_index(index).unwrap(), Vec::new());
        member.read_to_end(&mut bytes).unwrap();
        (member.name().unwrap().strip_suffix(".npy").unwrap().into(), Array::from_npy(&bytes))
    };
    (0..count).map(member).collect()
}
