//! An app's ports as C sees them, and finding one by its name, type and size.

use std::ffi::{CString, c_char, c_int};
use std::ptr;

use tickwell_bundle::text::suggest;
use tickwell_runtime::{Bundle, Dtype, Port};

use crate::boundary::{Result, c_string};

/// The values of `tickwell_kind`.
pub const INPUT: c_int = 0;
pub const OUTPUT: c_int = 1;
pub const STATE: c_int = 2;
/// What each kind is called, in the singular and the plural.
const NOUNS: [[&str; 2]; 3] = [["input", "inputs"], ["output", "outputs"], ["state", "state tensors"]];
/// The types, by their values as `tickwell_dtype`.
const DTYPES: [Dtype; 8] =
    [Dtype::F32, Dtype::F16, Dtype::U8, Dtype::I8, Dtype::I32, Dtype::I64, Dtype::Bool, Dtype::F64];

/// `tickwell_port`, followed by what its pointers lead to.
#[repr(C)]
pub struct Described {
    name: *const c_char,
    dtype: c_int,
    rank: usize,
    shape: *const usize,
    count: usize,
    columns: *const *const c_char,
    pub port: Port,
    _texts: (Vec<CString>, Vec<*const c_char>),
}

impl Described {
    fn new(port: &Port, columns: &[String]) -> Self {
        let port = port.clone();
        let texts: Vec<_> = [&port.name].into_iter().chain(columns).map(|text| c_string(text)).collect();
        let pointers: Vec<_> = texts.iter().map(|text| text.as_ptr()).collect();
        Self {
            name: pointers[0],
            dtype: DTYPES.iter().position(|&dtype| dtype == port.dtype).expect("the header has every type")
                as _,
            rank: port.shape.len(),
            shape: port.shape.as_ptr(),
            count: port.elements(),
            columns: if columns.is_empty() { ptr::null() } else { pointers[1..].as_ptr() },
            port,
            _texts: (texts, pointers),
        }
    }
}

/// The ports of each kind.
pub struct Ports([Vec<Described>; 3]);

impl Ports {
    pub fn new(bundle: &Bundle) -> Self {
        let app = bundle.app();
        Self([
            app.inputs.iter().map(|input| Described::new(&input.port, &input.meaning.columns)).collect(),
            app.outputs.iter().map(|output| Described::new(&output.port, &output.meaning.columns)).collect(),
            app.state.iter().map(|state| Described::new(&state.port, &[])).collect(),
        ])
    }

    pub fn all(&self, kind: c_int) -> Result<&[Described]> {
        Ok(self.0.get(kind as usize).ok_or_else(|| format!("{kind} is not a tickwell_kind"))?)
    }

    pub fn find(&self, kind: c_int, name: &str) -> Result<&Described> {
        let all = self.all(kind)?;
        all.iter().find(|found| found.port.name == name).ok_or_else(|| {
            let [one, many] = NOUNS[kind as usize];
            let help = suggest(name, many, all.iter().map(|other| other.port.name()));
            format!("`{name}` is no {one} of the app\nhelp: {help}").into()
        })
    }

    /// The port, if it is what the caller takes it for.
    pub fn checked(&self, kind: c_int, name: &str, dtype: c_int, count: usize) -> Result<&Port> {
        let port = &self.find(kind, name)?.port;
        let asked = *DTYPES.get(dtype as usize).ok_or_else(|| format!("{dtype} is not a tickwell_dtype"))?;
        if (asked, count) == (port.dtype, port.elements()) {
            return Ok(port);
        }
        let (own, elements) = (port.dtype, port.elements());
        Err(format!("`{name}` has {elements} elements of {own}, and not {count} of {asked}").into())
    }
}
