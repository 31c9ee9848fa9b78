//! Einsum. tract gives wrong diagonals, so the equation is read here.

use crate::graph::{Graph, Result, Value, refuse, require};
use crate::onnx::call::{Attributes, Call, Outputs, all_floats};

/// Names for the axes that an ellipsis stands for, counted from the last. No equation can hold them.
const UNNAMED: &str = "0123456789#$";

pub(super) fn einsum(c: &mut Call<'_>) -> Outputs {
    let equation = c.text("equation", "").replace(' ', "");
    let (terms, stated) =
        equation.split_once("->").map_or((&*equation, None), |(terms, out)| (terms, Some(out)));
    require!(
        terms.split(',').count() == c.inputs.len(),
        "`{equation}` does not name {} inputs",
        c.inputs.len()
    );
    let mut factors = Vec::new();
    for (index, term) in terms.split(',').enumerate() {
        let x = c.floats(index)?;
        let names = spell(term, (x.rank() + 3).saturating_sub(term.len()))?;
        require!(names.len() == x.rank(), "`{term}` does not suit an input of shape {:?}", x.shape());
        factors.push(diagonal(c, &names, &x)?);
    }
    let all: String = factors.iter().map(|(names, _)| names.as_str()).collect();
    let single = ('A'..='z').filter(|&name| terms.matches(name).count() == 1);
    let implied = format!("...{}", single.collect::<String>());
    let out = spell(stated.unwrap_or(&implied), UNNAMED.chars().filter(|&name| all.contains(name)).count())?;
    require!(
        out == distinct(&out) && out.chars().all(|name| all.contains(name)),
        "the result of `{equation}` repeats an axis, or has one that no input has"
    );
    if factors.len() == 1 {
        factors.push((String::new(), c.scalar(1.0)?));
    }
    let (mut left, mut x) = factors[0].clone();
    for (index, (right, y)) in factors.iter().enumerate().skip(1) {
        // A partial product keeps the axes that the result or a later factor has.
        let later: String = factors[index + 1..].iter().map(|(names, _)| names.as_str()).collect();
        let mut kept = distinct(&format!("{out}{later}"));
        kept.retain(|name| left.contains(name) || right.contains(name));
        (x, left) = (c.einsum(&format!("{left},{right}->{kept}"), &x, y)?, kept);
    }
    all_floats([x])
}

/// The term with a name for each of the `unnamed` axes of its ellipsis.
fn spell(term: &str, unnamed: usize) -> Result<String> {
    if !term.replacen("...", "", 1).chars().all(|name| name.is_ascii_alphabetic()) {
        refuse!("`{term}` is no term of an equation");
    }
    Ok(term.replace("...", &UNNAMED[UNNAMED.len() - unnamed.min(UNNAMED.len())..]))
}

fn distinct(names: &str) -> String {
    names.char_indices().filter(|&(at, name)| names.find(name) == Some(at)).map(|(_, name)| name).collect()
}

/// Joins the axes that share a name into their diagonal.
fn diagonal(g: &mut Graph, names: &str, x: &Value) -> Result<(String, Value)> {
    let own = distinct(names);
    if own == names {
        return Ok((own, x.clone()));
    }
    let mut access = g.access(x)?;
    let (mut shape, mut steps) = (Vec::new(), Vec::new());
    for name in own.chars() {
        let axes = || names.match_indices(name).map(|(axis, _)| axis);
        let length = axes().map(|axis| x.shape()[axis]).max().unwrap_or(1);
        require!(axes().all(|axis| x.shape()[axis] == length), "the axes called `{name}` differ in length");
        shape.push(length);
        steps.push(axes().map(|axis| access.steps[axis]).sum());
    }
    access.steps = steps;
    Ok((own, Value::view(&shape, access)))
}
