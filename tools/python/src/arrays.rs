//! NumPy's arrays as plain bytes, which can be read and written without the GIL.

use std::{ptr, slice};

use numpy::npyffi::{self, NpyTypes, PY_ARRAY_API};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use tickwell_bundle::text::shape_text;
use tickwell_runtime::{Dtype, Span, Tensor, f16};

use crate::InputError;

/// NumPy's name for a type.
pub fn descriptor(py: Python<'_>, dtype: Dtype) -> Bound<'_, PyArrayDescr> {
    match dtype {
        Dtype::F32 => numpy::dtype::<f32>(py),
        Dtype::F16 => numpy::dtype::<f16>(py),
        Dtype::F64 => numpy::dtype::<f64>(py),
        Dtype::U8 => numpy::dtype::<u8>(py),
        Dtype::I8 => numpy::dtype::<i8>(py),
        Dtype::I32 => numpy::dtype::<i32>(py),
        Dtype::I64 => numpy::dtype::<i64>(py),
        Dtype::Bool => numpy::dtype::<bool>(py),
    }
}

/// A C-contiguous array, with a tensor for each tick.
pub struct Array {
    /// Keeps the bytes alive.
    object: Py<PyUntypedArray>,
    start: *mut u8,
    ticks: usize,
    tick_bytes: usize,
    /// Whether it has doubles for a tensor of floats. Simulators give those, so they are rounded here and not by NumPy.
    has_doubles: bool,
}

// SAFETY: the bytes belong to no thread, and the reference may be held without the GIL.
unsafe impl Send for Array {}
// SAFETY: a shared reference only reads them.
unsafe impl Sync for Array {}

impl Array {
    /// Takes the caller's `value` for a tensor, or with `has_ticks` for a row of them. It is copied only if its type or
    /// its strides are not the tensor's.
    pub fn given(value: &Bound<'_, PyAny>, tensor: &Tensor, has_ticks: bool) -> PyResult<Self> {
        static CONVERT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let (py, name) = (value.py(), &tensor.name);
        let (array, has_doubles) = match as_it_lies(value, tensor.dtype) {
            Some(plain) => plain,
            None => {
                let convert = CONVERT.import(py, "tickwell._arrays", "convert")?;
                let converted = convert.call1((value, descriptor(py, tensor.dtype), name))?;
                as_it_lies(&converted, tensor.dtype).expect("`convert` gives a plain array of the type")
            }
        };
        let (ticks, shape) = match (has_ticks, array.shape()) {
            (false, shape) => (1, shape),
            (true, [ticks, shape @ ..]) => (*ticks, shape),
            (true, []) => {
                return Err(InputError::new_err(format!(
                    "`{name}` has no tick axis; give it a value for each tick, or pin the input with `const`"
                )));
            }
        };
        let is_long = |size: &&usize| **size != 1;
        if !shape.iter().filter(is_long).eq(tensor.shape.iter().filter(is_long)) {
            let (found, wanted) = (shape_text(shape), shape_text(&tensor.shape));
            let whose = if has_ticks { "the rows of its array have" } else { "its array has" };
            return Err(InputError::new_err(format!(
                "`{name}` has shape {wanted}, and {whose} shape {found}; only axes of size 1 may differ"
            )));
        }
        let width = if has_doubles { size_of::<f64>() } else { tensor.dtype.bytes() };
        Ok(Self::of(array, ticks, tensor.elements() * width, has_doubles))
    }

    /// A new array for a tensor, with a leading axis if there are `ticks`. Each tick is to be [filled](Self::fill).
    pub fn new(py: Python<'_>, tensor: &Tensor, ticks: Option<usize>) -> PyResult<Self> {
        let mut shape: Vec<_> = ticks.iter().chain(&tensor.shape).map(|size| size.cast_signed()).collect();
        // SAFETY: NumPy reads that many sizes, takes the descriptor's reference, and gives a new array or sets an error.
        let array = unsafe {
            let array = PY_ARRAY_API.PyArray_NewFromDescr(
                py,
                npyffi::get_type_object(py, NpyTypes::PyArray_Type),
                descriptor(py, tensor.dtype).into_dtype_ptr(),
                shape.len() as _,
                shape.as_mut_ptr(),
                ptr::null_mut(),
                ptr::null_mut(),
                0,
                ptr::null_mut(),
            );
            Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked()
        };
        Ok(Self::of(array, ticks.unwrap_or(1), tensor.elements() * tensor.dtype.bytes(), false))
    }

    fn of(array: Bound<'_, PyUntypedArray>, ticks: usize, tick_bytes: usize, has_doubles: bool) -> Self {
        // SAFETY: it is an array, and the GIL is held.
        let start = unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast() };
        Self { object: array.unbind(), start, ticks, tick_bytes, has_doubles }
    }

    pub fn ticks(&self) -> usize {
        self.ticks
    }

    pub fn bytes(&self, tick: usize) -> &[u8] {
        assert!(tick < self.ticks);
        // SAFETY: the array is contiguous, and has that many ticks of that size. NumPy keeps them in place while it has
        // this reference.
        unsafe { slice::from_raw_parts(self.start.add(tick * self.tick_bytes), self.tick_bytes) }
    }

    /// One tick's tensor as a row of words, where it lies, if it can be one.
    pub fn words(&self, tick: usize) -> Option<&[f32]> {
        bytemuck::try_cast_slice(self.bytes(tick)).ok().filter(|_| !self.has_doubles)
    }

    /// Copies one tick's tensor to its place in a row.
    pub fn copy_to(&self, tick: usize, span: Span, row: &mut [f32]) {
        if self.has_doubles {
            let doubles = self.bytes(tick).as_chunks().0.iter().map(|&bytes| f64::from_ne_bytes(bytes));
            row[span.words()].iter_mut().zip(doubles).for_each(|(word, double)| *word = double as f32);
        } else {
            span.bytes_mut(row).copy_from_slice(self.bytes(tick));
        }
    }

    /// Sets one tick's tensor, in an array from [`new`](Self::new), from its place in a row.
    pub fn fill(&mut self, tick: usize, span: Span, row: &[f32]) {
        let bytes = span.bytes(row);
        assert!(tick < self.ticks && bytes.len() == self.tick_bytes);
        // SAFETY: that is one tick of the array, which Python has not yet seen.
        unsafe {
            self.start.add(tick * self.tick_bytes).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
        }
    }

    pub fn object<'py>(&self, py: Python<'py>) -> &Bound<'py, PyUntypedArray> {
        self.object.bind(py)
    }
}

/// `value` if its bytes can be read for a tensor of this type, and whether they are doubles for floats.
///
/// A subclass may give its bytes another meaning, as a masked array does.
fn as_it_lies<'py>(value: &Bound<'py, PyAny>, dtype: Dtype) -> Option<(Bound<'py, PyUntypedArray>, bool)> {
    let array = value.cast_exact::<PyUntypedArray>().ok().filter(|array| array.is_c_contiguous())?;
    let found = array.dtype();
    let has = |dtype| found.is_equiv_to(&descriptor(value.py(), dtype));
    let has_doubles = dtype == Dtype::F32 && found.itemsize() == size_of::<f64>();
    has(if has_doubles { Dtype::F64 } else { dtype }).then(|| (array.clone(), has_doubles))
}
