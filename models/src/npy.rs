//! NumPy's `.npy` format: the header, and numbers of any width and byte order.
//!
//! Values pass through `f64`, which holds every float and every integer that a port accepts.

use std::io::{self, ErrorKind, Read};

use tickwell_bundle::{Dtype, limits};

use tickwell_bundle::shape::elements;

/// The first bytes of every `.npy` file.
pub const MAGIC: &[u8; 6] = b"\x93NUMPY";
/// NumPy's own reader stops at 10,000.
const HEADER_BYTES: usize = 1 << 16;

/// The type of an array's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Element {
    /// NumPy's letter: `f`, `i`, `u` or `b`.
    kind: u8,
    bytes: usize,
    big_endian: bool,
}

impl From<Dtype> for Element {
    fn from(dtype: Dtype) -> Self {
        let (kind, bytes) = match dtype {
            Dtype::I32 => (b'i', 4),
            Dtype::I64 => (b'i', 8),
            Dtype::Bool => (b'b', 1),
            _ => (b'f', 4),
        };
        Self { kind, bytes, big_endian: false }
    }
}

impl Element {
    fn parse(descr: &str) -> io::Result<Self> {
        let code = descr.trim_start_matches(['<', '>', '|', '=']);
        match code.as_bytes() {
            &[kind @ b'f', size @ (b'2' | b'4' | b'8')]
            | &[kind @ (b'i' | b'u'), size @ (b'1' | b'2' | b'4' | b'8')]
            | &[kind @ b'b', size @ b'1'] => {
                Ok(Self { kind, bytes: usize::from(size - b'0'), big_endian: descr.starts_with('>') })
            }
            [b'O', ..] => Err(invalid(
                "it holds pickled Python objects, which are never loaded; \
                 save rows of one shape, as with np.stack(rows).astype(np.float32)",
            )),
            _ => Err(invalid(format!(
                "its type `{}` is not a float, an integer or a boolean; convert it with .astype(np.float32)",
                descr.escape_debug()
            ))),
        }
    }

    /// Its width.
    pub fn bytes(self) -> usize {
        self.bytes
    }

    /// The nearest type that a port can have.
    pub fn dtype(self) -> Dtype {
        match (self.kind, self.bytes) {
            (b'f', _) => Dtype::F32,
            (b'b', _) => Dtype::Bool,
            (_, 8) => Dtype::I64,
            _ => Dtype::I32,
        }
    }

    /// The value in exactly [`Self::bytes`] bytes.
    #[inline]
    pub fn decode(self, bytes: &[u8]) -> f64 {
        let push = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
        let bits = if self.big_endian { bytes.iter().fold(0, push) } else { bytes.iter().rfold(0, push) };
        let unused = 64 - 8 * self.bytes;
        match (self.kind, self.bytes) {
            (b'f', 2) => half::f16::from_bits(bits as u16).to_f64(),
            (b'f', 4) => f32::from_bits(bits as u32).into(),
            (b'f', _) => f64::from_bits(bits),
            (b'i', _) => ((bits << unused) as i64 >> unused) as f64,
            (b'b', _) => (bits != 0).into(),
            _ => bits as f64,
        }
    }
}

/// Appends `values` as an array of this type holds them.
pub fn encode(dtype: Dtype, values: &[f32], bytes: &mut Vec<u8>) {
    match dtype {
        Dtype::I32 => bytes.extend(values.iter().flat_map(|&value| (value as i32).to_le_bytes())),
        Dtype::I64 => bytes.extend(values.iter().flat_map(|&value| (value as i64).to_le_bytes())),
        Dtype::Bool => bytes.extend(values.iter().map(|&value| u8::from(value != 0.0))),
        _ => bytes.extend_from_slice(bytemuck::cast_slice(values)),
    }
}

/// What precedes an array's data. Its size in bytes fits a `usize`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    /// The type of the elements.
    pub element: Element,
    /// Whether the first axis varies fastest.
    pub fortran_order: bool,
    /// The dimensions.
    pub shape: Vec<usize>,
}

impl Header {
    /// Leaves `reader` at the data.
    pub fn read(reader: &mut impl Read) -> io::Result<Self> {
        let mut start = [0; 8];
        if reader.read_exact(&mut start).is_err() || !start.starts_with(MAGIC) {
            return Err(invalid("it is not a NumPy array; save it with np.save or np.savez"));
        }
        let mut length = [0; 4];
        match start[6] {
            1 => reader.read_exact(&mut length[..2]).map_err(cut_short)?,
            2 | 3 => reader.read_exact(&mut length).map_err(cut_short)?,
            version => {
                return Err(invalid(format!("it has .npy version {version}; save it as version 1, 2 or 3")));
            }
        }
        let length = u32::from_le_bytes(length) as usize;
        if length > HEADER_BYTES {
            return Err(invalid(format!("its header has {length} bytes, over the limit of {HEADER_BYTES}")));
        }
        let mut text = vec![0; length];
        reader.read_exact(&mut text).map_err(cut_short)?;
        Self::parse(&String::from_utf8_lossy(&text))
    }

    fn parse(text: &str) -> io::Result<Self> {
        let text: String = text.replace('"', "'").split_whitespace().collect();
        let after = |key: &str| Some(text.split_once(&format!("'{key}':"))?.1);
        let between =
            |key, open: char, close: char| Some(after(key)?.strip_prefix(open)?.split_once(close)?.0);
        let malformed = || invalid("its header is malformed; save it again with np.save or np.savez");
        if after("descr").is_some_and(|descr| descr.starts_with('[')) {
            return Err(invalid("it is a structured array; save each field as an array of its own"));
        }
        let element = Element::parse(between("descr", '\'', '\'').ok_or_else(malformed)?)?;
        let fortran_order = match after("fortran_order") {
            Some(rest) if rest.starts_with("True") => true,
            Some(rest) if rest.starts_with("False") => false,
            _ => return Err(malformed()),
        };
        // Python 2 wrote long integers as `3L`.
        let sizes = between("shape", '(', ')').ok_or_else(malformed)?.split_terminator(',');
        let shape: Vec<usize> = sizes
            .map(|size| size.trim_end_matches('L').parse().map_err(|_| malformed()))
            .collect::<Result<_, _>>()?;
        // An axis of size 0 must not hide an overflow in the others.
        let extents: Vec<usize> = shape.iter().map(|&size| size.max(1)).chain([8]).collect();
        if shape.len() > limits::RANK + 1 || elements(&extents).is_none() {
            return Err(invalid(format!(
                "its shape is too large, or has over {} dimensions",
                limits::RANK + 1
            )));
        }
        Ok(Self { element, fortran_order, shape })
    }

    /// The header of a row-major array of this type and shape.
    pub fn encode(dtype: Dtype, shape: &[usize]) -> Vec<u8> {
        let Element { kind, bytes, .. } = dtype.into();
        let (order, kind) = (if bytes == 1 { '|' } else { '<' }, char::from(kind));
        let sizes: String = shape.iter().map(|size| format!("{size},")).collect();
        let text =
            format!("{{'descr': '{order}{kind}{bytes}', 'fortran_order': False, 'shape': ({sizes}), }}");
        let before = MAGIC.len() + 4;
        let length = (before + text.len() + 1).next_multiple_of(64) - before;
        let padded = format!("{text:<width$}\n", width = length - 1);
        [MAGIC.as_slice(), &[1, 0], &(length as u16).to_le_bytes(), padded.as_bytes()].concat()
    }

    /// How many elements follow.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// How many bytes follow.
    pub fn data_bytes(&self) -> usize {
        self.elements() * self.element.bytes
    }

    /// All the data, in row-major order. Memory grows with what is really there, not with what the header claims.
    pub fn read_data(&self, reader: &mut dyn Read) -> io::Result<Vec<u8>> {
        let mut data = Vec::new();
        if reader.take(self.data_bytes() as u64).read_to_end(&mut data)? < self.data_bytes() {
            return Err(cut_short(ErrorKind::UnexpectedEof.into()));
        }
        if !self.fortran_order {
            return Ok(data);
        }
        let width = self.element.bytes;
        let mut ordered = Vec::with_capacity(data.len());
        for mut index in 0..self.elements() {
            let mut source = 0;
            for &size in self.shape.iter().rev() {
                (source, index) = (source * size + index % size, index / size);
            }
            ordered.extend_from_slice(&data[source * width..][..width]);
        }
        Ok(ordered)
    }

    /// All the values, in row-major order.
    pub fn read_values(&self, reader: &mut dyn Read) -> io::Result<Vec<f64>> {
        let data = self.read_data(reader)?;
        Ok(data.chunks_exact(self.element.bytes).map(|bytes| self.element.decode(bytes)).collect())
    }
}

fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, message.into())
}

/// Words an early end of file for people.
pub fn cut_short(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => invalid("it is cut short; copy or save it again"),
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decodes_every_width_and_order() {
        let cases: [(&str, &[u8], f64); 8] = [
            ("<f2", &[0x00, 0xc1], -2.5),
            (">f4", &[0x3f, 0xc0, 0, 0], 1.5),
            ("<f8", &0.1f64.to_le_bytes(), 0.1),
            ("|i1", &[0xff], -1.0),
            (">i2", &[0xff, 0xfe], -2.0),
            ("<u2", &[0xff, 0xff], 65535.0),
            ("<i8", &(-5i64).to_le_bytes(), -5.0),
            ("|b1", &[2], 1.0),
        ];
        for (descr, bytes, value) in cases {
            assert_eq!(Element::parse(descr).unwrap().decode(bytes), value, "{descr}");
        }
    }

    #[test]
    fn fortran_order_is_undone() {
        let header =
            Header::parse("{'descr': '|u1', 'fortran_order': True, 'shape': (2L, 3L, 2L), }").unwrap();
        let data: Vec<u8> = (0..12).collect();
        assert_eq!(header.read_data(&mut data.as_slice()).unwrap(), [0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11]);
    }

    #[test]
    fn headers_round_trip() {
        for shape in [&[][..], &[3], &[2, 0, 5]] {
            let bytes = Header::encode(Dtype::I64, shape);
            let expected = Header { element: Dtype::I64.into(), fortran_order: false, shape: shape.into() };
            assert_eq!((Header::read(&mut bytes.as_slice()).unwrap(), bytes.len() % 64), (expected, 0));
        }
    }

    #[test]
    fn refuses_by_name() {
        for (descr, shape, word) in [
            ("'|O'", "(2,)", "pickled"),
            ("'<c8'", "(2,)", "<c8"),
            ("[('a', '<f4')]", "(2,)", "structured"),
            ("'<f4'", "(-1,)", "malformed"),
            ("'<f4'", "(0, 4294967296, 4294967296)", "too large"),
        ] {
            let text = format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}");
            assert!(Header::parse(&text).unwrap_err().to_string().contains(word), "{text}");
        }
    }
}
