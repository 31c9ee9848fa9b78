//! `x[…]`: elements by place or by name. Unlike NumPy's, a slice that reaches outside is refused.

use tickwell_bundle::text::shape_text;

use super::lower::{Item, Operand};
use super::parse::Subscript;
use crate::problem::{At, Problem};
use crate::stages::names::Names;
use crate::stages::site::{Result, Site};

/// The subscripts are for the last axes, and `operands` are theirs, in order.
pub(super) fn index(
    s: &mut Site<'_>,
    target: &At<Item>,
    subscripts: &[Subscript],
    mut operands: &[At<Item>],
) -> Result<Item> {
    let Operand { mut value, mut names, .. } = target.tensor(s)?;
    let (stated, shape) = (subscripts.strip_prefix(&[Subscript::Leading]), shape_text(value.shape()));
    let given = stated.unwrap_or(subscripts);
    let Some(mut axis) = value.rank().checked_sub(given.len()) else {
        return Err(target.problem(format!("this has shape {shape}, with fewer axes than subscripts")));
    };
    if stated.is_none() && value.shape()[..axis].iter().any(|&size| size > 1) {
        let problem = target.problem(format!(
            "this has shape {shape}, and the subscripts do not say which axis they are for"
        ));
        return Err(problem.help("write x[..., 0] for the last axis, or x[0, :] for the one before it"));
    }
    for subscript in given {
        let (own, rest) = operands.split_at(if *subscript == Subscript::Slice { 3 } else { 1 });
        let (size, is_last) = (value.shape()[axis], axis + 1 == value.rank());
        let known = names.as_ref().filter(|_| is_last);
        let by_name = |wanted: &[String]| match known {
            Some(known) => known.places(wanted).map_err(|problem| target.blame(problem)),
            None => Err(target
                .problem("the elements on this axis have no names")
                .help("give an input `columns`, or say what they are with named(x, LIST)")),
        };
        let (places, picked, keeps_axis) = match (own, &own[0].value) {
            ([start, end, step], _) => {
                let places = slice(size, [start, end, step])?;
                let picked = known.filter(|_| places.is_sorted());
                let picked = picked.map(|known| places.iter().map(|&at| known[at].clone()).collect());
                (places, picked.map(|picked| Names::new(At::option(picked))).transpose()?, true)
            }
            (_, Item::Text(name)) => (by_name(std::slice::from_ref(name))?, None, false),
            (_, Item::Names(wanted)) => (by_name(wanted)?, Some(wanted.clone()), true),
            _ => {
                let wanted = own[0].tensor(s)?.value;
                let numbers = s.known(&wanted)?.filter(|_| wanted.rank() <= 1);
                let numbers =
                    numbers.ok_or_else(|| own[0].problem("this must be a constant, or a list of them"))?;
                let places = numbers.into_iter().map(|number| place(&own[0], number.into(), size, size - 1));
                (places.collect::<Result<_>>()?, None, wanted.rank() == 1)
            }
        };
        value = if keeps_axis { s.take(&value, axis, &places)? } else { s.index(&value, axis, places[0])? };
        names = if is_last { picked } else { names };
        (axis, operands) = (axis + usize::from(keeps_axis), rest);
    }
    Ok(Item::tensor(value, names))
}

/// A place from 0 to `most`, on an axis of `size`. A negative number counts from the end.
fn place(item: &At<Item>, number: f64, size: usize, most: usize) -> Result<usize> {
    let at = if number < 0.0 { number + size as f64 } else { number };
    if at.fract() != 0.0 || !(0.0..=most as f64).contains(&at) {
        let problem = item.problem(format!("an axis of {size} has no place {number}"));
        return Err(problem.help("places count from 0, and a slice leaves out its end"));
    }
    Ok(at as usize)
}

fn slice(size: usize, [start, end, step]: [&At<Item>; 3]) -> Result<Vec<usize>> {
    let whole = |item: &At<Item>| match item.value {
        Item::Open => Ok(None),
        Item::Number(number) if number.fract() == 0.0 => Ok(Some(number)),
        _ => Err(item.problem("this must be a whole number")),
    };
    let bound = |item, most| whole(item)?.map(|number| place(item, number, size, most)).transpose();
    let (stride, end) = (whole(step)?.unwrap_or(1.0), bound(end, size)?);
    let places: Vec<usize> = match (bound(start, size - 1)?, stride.abs() as usize) {
        (_, 0) => return Err(step.problem("a slice's step cannot be 0")),
        (start, by) if stride > 0.0 => (start.unwrap_or(0)..end.unwrap_or(size)).step_by(by).collect(),
        (start, by) => (end.map_or(0, |end| end + 1)..=start.unwrap_or(size - 1)).rev().step_by(by).collect(),
    };
    if places.is_empty() { Err(Problem::new("this slice is empty")) } else { Ok(places) }
}
