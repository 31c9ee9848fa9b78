//! Windows and mel filter banks, which are constants. They are computed here because tract's mel scale
//! has a mistyped constant, which moves some band edges.

use std::f64::consts::TAU;

use crate::graph::{Result, checked_elements, refuse, require};
use crate::onnx::call::{Attributes, Call, Outputs};
use crate::onnx::tensor::{Item, Tensor, Type};

fn length(c: &Call<'_>, index: usize) -> Result<usize> {
    let &[length] = c.known_shape(index)?.as_slice() else { refuse!("input {index} should be one number") };
    Ok(length)
}

/// A constant of the node's `output_datatype`.
fn table(c: &mut Call<'_>, shape: &[usize], element: impl Fn(usize) -> f64) -> Outputs {
    let (ty, count) = (Type::from_code(c.int("output_datatype", 1))?, checked_elements(shape)?);
    c.spend(count)?;
    Ok(vec![Item::Tensor(Tensor::from_doubles(c, ty, shape, (0..count).map(element).collect())?)])
}

/// The Hann, Hamming and Blackman windows, which are sums of cosines.
pub(super) fn cosine_window(c: &mut Call<'_>) -> Outputs {
    let length = length(c, 0)?;
    let terms = match c.node.op_type.as_str() {
        "HannWindow" => [0.5, 0.5, 0.0],
        "BlackmanWindow" => [0.42, 0.5, 0.08],
        _ => [c.float("alpha", 25.0 / 46.0).into(), c.float("beta", 21.0 / 46.0).into(), 0.0],
    };
    let period = length as f64 - f64::from(c.int("periodic", 1) == 0);
    table(c, &[length], |at| {
        let angle = TAU * at as f64 / period;
        terms[0] - terms[1] * angle.cos() + terms[2] * (2.0 * angle).cos()
    })
}

/// Triangles whose corners lie on whole bins, evenly spaced on the mel scale.
pub(super) fn mel_matrix(c: &mut Call<'_>) -> Outputs {
    let (bands, size, rate) = (length(c, 0)?, length(c, 1)?, c.known_integer(2)? as f64);
    let &[low, high] = [c.known_numbers(3)?, c.known_numbers(4)?].concat().as_slice() else {
        refuse!("each edge should be one number")
    };
    require!(
        0.0 <= low && low < high && high <= rate / 2.0,
        "its edges {low} and {high} should rise, and lie within half its sample rate"
    );
    let [low, high] = [low, high].map(|hertz| 2595.0 * (1.0 + hertz / 700.0).log10());
    // The standard divides by the number of corners, so the last falls a step short of the upper edge.
    let step = (high - low) / (bands + 2) as f64;
    let corner = |index: usize| {
        let hertz = 700.0 * (10_f64.powf((low + step * index as f64) / 2595.0) - 1.0);
        ((size + 1) as f64 * hertz / rate).floor()
    };
    let corners: Vec<f64> = (0..bands + 2).map(corner).collect();
    table(c, &[size / 2 + 1, bands], |at| {
        let (bin, band) = ((at / bands) as f64, at % bands);
        let [left, peak, right] = [0, 1, 2].map(|next| corners[band + next]);
        match bin {
            _ if bin == peak => 1.0,
            _ if bin < peak => ((bin - left) / (peak - left)).max(0.0),
            _ => ((right - bin) / (right - peak)).max(0.0),
        }
    })
}
