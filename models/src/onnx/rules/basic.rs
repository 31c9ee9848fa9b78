//! Constants, shapes, and nodes that pass their input on.

use super::indices::sliding_run;
use crate::graph::{checked_elements, refuse, require};
use crate::onnx::call::{Attributes, Call, Outputs};
use crate::onnx::tensor::{Body, Item, Tensor, Type};

pub(super) fn constant(c: &mut Call<'_>) -> Outputs {
    let [value] = c.node.attribute.as_slice() else { refuse!("it should have one value") };
    let tensor = match (value.name.as_str(), &value.t) {
        ("value", Some(proto)) => Tensor::load(c, proto)?,
        ("value_float", _) => Tensor::float(c.scalar(value.f)?),
        ("value_floats", _) => Tensor::float(c.constant(&[value.floats.len()], value.floats.clone())?),
        ("value_int", _) => Tensor::integers(Type::I64, &[], [value.i]),
        ("value_ints", _) => Tensor::integers(Type::I64, &[value.ints.len()], value.ints.iter().copied()),
        _ => refuse!("its value is not a tensor"),
    };
    Ok(vec![Item::Tensor(tensor)])
}

pub(super) fn constant_of_shape(c: &mut Call<'_>) -> Outputs {
    let shape = c.known_shape(0)?;
    let (count, node) = (checked_elements(&shape)?, c.node);
    let element = match node.attribute("value").and_then(|value| value.t.as_ref()) {
        Some(proto) => Tensor::load(c, proto)?,
        None => Tensor::float(c.scalar(0.0)?),
    };
    require!(element.elements() == 1, "its value should have one element");
    c.spend(count)?;
    let body = match &element.body {
        Body::Value(value) => {
            Body::Value(c.reshape(value, &[]).and_then(|scalar| c.broadcast(&scalar, &shape))?)
        }
        Body::Integers(_, data) => Body::Integers(shape, vec![data[0]; count].into()),
        Body::Doubles(_, data) => Body::Doubles(shape, vec![data[0]; count].into()),
    };
    Ok(vec![Item::Tensor(Tensor { body, ..element })])
}

pub(super) fn identity(c: &mut Call<'_>) -> Outputs {
    Ok(c.inputs.iter().take(1).flatten().cloned().collect())
}

pub(super) fn dropout(c: &mut Call<'_>) -> Outputs {
    require!(
        !c.has(2) || c.known_integer(2)? == 0,
        "it is in training mode; export the model in evaluation mode"
    );
    let x = c.tensor(0)?;
    c.spend(x.elements())?;
    let mask = c.wants(1).then(|| Tensor::integers(Type::Bool, x.shape(), vec![1; x.elements()]));
    Ok(std::iter::once(x).chain(mask).map(Item::Tensor).collect())
}

pub(super) fn shape(c: &mut Call<'_>) -> Outputs {
    let x = c.tensor(0)?;
    let rank = x.shape().len() as i64;
    let bound = |at: i64| if at < 0 { (at + rank).max(0) } else { at.min(rank) } as usize;
    let part = x.shape().get(bound(c.int("start", 0))..bound(c.int("end", rank))).unwrap_or_default();
    Ok(vec![Item::Tensor(Tensor::integers(
        Type::I64,
        &[part.len()],
        part.iter().map(|&extent| extent as i64),
    ))])
}

pub(super) fn size(c: &mut Call<'_>) -> Outputs {
    Ok(vec![Item::Tensor(Tensor::integers(Type::I64, &[], [c.tensor(0)?.elements() as i64]))])
}

pub(super) fn range(c: &mut Call<'_>) -> Outputs {
    let ty = c.tensor(0)?.ty;
    if ty.range().is_some() && !c.is_known() {
        let (start, limit, delta) = (c.value(0)?, c.value(1)?, c.known_integer(2)?);
        let Some(run) = sliding_run(c, &start, &limit, delta)? else {
            refuse!("its length changes from tick to tick; its limit must be its start plus a constant");
        };
        return c.one(run);
    }
    let tensor = if ty.range().is_some() {
        let [start, limit, delta] =
            [c.known_integer(0)?, c.known_integer(1)?, c.known_integer(2)?].map(i128::from);
        require!(delta != 0, "its step is 0");
        let count = ((limit - start + delta - delta.signum()) / delta).max(0) as usize;
        c.spend(checked_elements(&[count])?)?;
        Tensor::integers(ty, &[count], (0..count as i128).map(|at| (start + at * delta) as i64))
    } else {
        let &[start, limit, delta] =
            [c.known_numbers(0)?, c.known_numbers(1)?, c.known_numbers(2)?].concat().as_slice()
        else {
            refuse!("it needs a start, a limit and a step");
        };
        require!(delta != 0.0, "its step is 0");
        let span = if ty == Type::Float { f64::from(limit as f32 - start as f32) } else { limit - start };
        let count = (span / delta).ceil() as usize;
        c.spend(checked_elements(&[count])?)?;
        Tensor::from_doubles(c, ty, &[count], (0..count).map(|at| start + at as f64 * delta).collect())?
    };
    Ok(vec![Item::Tensor(tensor)])
}

pub(super) fn eye(c: &mut Call<'_>) -> Outputs {
    let (x, k) = (c.tensor(0)?, c.int("k", 0));
    let &[_, columns] = x.shape() else {
        refuse!("its input has shape {:?}, and should be a matrix", x.shape())
    };
    let ty = c.attribute("dtype").map_or(Ok(x.ty), |dtype| Type::from_code(dtype.i))?;
    let y = c.table(x.shape(), |at| f32::from((at % columns) as i64 - (at / columns) as i64 == k))?;
    c.one_typed(ty, y)
}

pub(super) fn optional(c: &mut Call<'_>) -> Outputs {
    let item = c.inputs.first().cloned().flatten().unwrap_or(Item::Absent);
    let holds = !matches!(item, Item::Absent);
    Ok(vec![match c.node.op_type.as_str() {
        "OptionalHasElement" => Item::Tensor(Tensor::integers(Type::Bool, &[], [holds.into()])),
        "OptionalGetElement" if !holds => refuse!("its optional holds nothing"),
        _ => item,
    }])
}
