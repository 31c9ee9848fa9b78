//! Arithmetic on the shapes of tensors.

/// The product of the dimensions, unless it overflows.
pub fn elements(shape: &[usize]) -> Option<usize> {
    shape.iter().try_fold(1, |product: usize, &size| product.checked_mul(size))
}

/// The shape without its axes of size 1. Shapes that agree in this hold their elements in the same order.
pub fn squeeze(shape: &[usize]) -> Vec<usize> {
    shape.iter().copied().filter(|&size| size != 1).collect()
}
