//! Constants, shapes, and nodes that pass their input on.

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
    let sizes = c.known_integers(0)?;
    let Ok(shape) = sizes.iter().map(|&size| usize::try_from(size)).collect::<Result<Vec<_>, _>>() else {
        refuse!("{sizes:?} is not a shape");
    };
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
