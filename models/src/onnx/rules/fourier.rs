//! DFT and STFT.

use tickwell_plan::Op;

use crate::graph::{MAX_ELEMENTS, Result, Value, refuse, require};
use crate::onnx::call::{Attributes, Call, Outputs, all_floats, position};

fn size(c: &Call<'_>, index: usize) -> Result<usize> {
    let size = c.known_integer(index)?;
    require!((1..=MAX_ELEMENTS as i64).contains(&size), "input {index} is {size}, which is no length");
    Ok(size as usize)
}

pub(super) fn dft(c: &mut Call<'_>) -> Outputs {
    let (x, inverse, onesided) = (c.floats(0)?, c.flag("inverse"), c.flag("onesided"));
    let &[.., _, parts @ (1 | 2)] = x.shape() else {
        refuse!("its last axis should hold real or complex numbers")
    };
    let stated =
        if c.has(2) { c.known_integer(2)? } else { c.int("axis", if c.opset < 20 { 1 } else { -2 }) };
    let (axis, last) = (position("axis", stated, x.rank())?, x.rank() - 2);
    require!(axis <= last && x.elements() > 0, "axis {stated} holds no signal");
    let (given, from_half) = (x.shape()[axis], inverse && onesided);
    let length = if c.has(1) {
        size(c, 1)?
    } else if from_half {
        2 * (given - 1)
    } else {
        given
    };
    require!(
        length > 0 && (!onesided || inverse == (parts == 2)),
        "a one-sided transform goes from real to complex, or back"
    );
    let (x, zero) = (c.move_axis(&x, axis, last)?, c.scalar(0.0)?);
    let needed = if from_half { length / 2 + 1 } else { length };
    let mut signal = c.pad(&x, last, (0, needed as i64 - given as i64), &zero)?;
    if from_half {
        signal = c.mirror_spectrum(&signal, last, length)?;
    }
    let signal = c.splice_axes(&signal, 0..last, &[x.shape()[..last].iter().product()])?;
    let mut y = c.fourier(&signal, inverse)?;
    if onesided {
        y = if inverse { c.slice(&y, 2, 0..1)? } else { c.slice(&y, 1, 0..length / 2 + 1)? };
    }
    all_floats([c.splice_axes(&y, 0..1, &x.shape()[..last]).and_then(|y| c.move_axis(&y, last, axis))?])
}

pub(super) fn stft(c: &mut Call<'_>) -> Outputs {
    let (x, hop, window) = (c.floats(0)?, size(c, 1)?, c.optional(2)?);
    // PyTorch exports a real signal without its last axis.
    let x = if x.rank() == 2 { c.splice_axes(&x, 2..2, &[1])? } else { x };
    let &[batch, samples, parts @ (1 | 2)] = x.shape() else {
        refuse!("its signal has shape {:?}", x.shape())
    };
    let length = if c.has(3) { size(c, 3)? } else { window.as_ref().map_or(samples, Value::elements) };
    require!((1..=samples).contains(&length), "a frame of {length} does not fit its {samples} samples");
    let (count, x) = ((samples - length) / hop + 1, c.settle(&x)?);
    let mut frames =
        c.restride(&x, &[batch, count, length, parts], &[], &[(0, 1), (1, hop as i64), (1, 1), (2, 1)])?;
    if let Some(window) = window {
        frames = c.reshape(&window, &[length, 1]).and_then(|window| c.binary(Op::Mul, &frames, &window))?;
    }
    let spectra =
        c.splice_axes(&frames, 0..2, &[batch * count]).and_then(|frames| c.fourier(&frames, false))?;
    let bins = if c.int("onesided", 1) == 0 { length } else { length / 2 + 1 };
    all_floats([c
        .slice(&spectra, 1, 0..bins)
        .and_then(|spectra| c.splice_axes(&spectra, 0..1, &[batch, count]))?])
}
