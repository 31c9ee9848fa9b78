//! An app's ports by their Python names: from dicts to arrays, and back.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping, PyString, PyTuple};
use tickwell_bundle::devices::is_measured;
use tickwell_bundle::text::suggest;
use tickwell_bundle::{App, Meaning};
use tickwell_runtime::{Bundle, Port};

use crate::InputError;
use crate::arrays::{Array, descriptor};

/// An array for each port of one kind, in their order, or `None` where there is none.
pub type Given = Vec<Option<Array>>;

pub struct Ports {
    pub bundle: Bundle,
    inputs: Vec<Py<PyString>>,
    outputs: Vec<Py<PyString>>,
}

impl Ports {
    pub fn new(py: Python<'_>, bundle: Bundle) -> Self {
        let names =
            |ports: &[Port]| ports.iter().map(|port| PyString::intern(py, &port.name).unbind()).collect();
        Self { inputs: names(bundle.inputs()), outputs: names(bundle.outputs()), bundle }
    }

    /// Takes a mapping of inputs. Only a `dt` or an `age` may be missing, and only another task's inputs `None`.
    pub fn inputs(&self, values: &Bound<'_, PyAny>, has_ticks: bool) -> PyResult<Given> {
        let (app, values) = (self.bundle.app(), dict(values)?);
        let (mut given, mut found, mut unfed) = (Vec::with_capacity(self.inputs.len()), 0, None);
        for (input, key) in app.inputs.iter().zip(&self.inputs) {
            let (value, name) = (values.get_item(key)?, &input.port.name);
            found += usize::from(value.is_some());
            given.push(match value {
                Some(value) if !value.is_none() => Some(Array::given(&value, &input.port, has_ticks)?),
                Some(_) if app.task_of_input(name) > 0 => None,
                _ => {
                    unfed = unfed.or(is_measured(input).then_some(&input.port));
                    None
                }
            });
        }
        if found < values.len() {
            values.keys().iter().try_for_each(|name| check_input_name(app, &name.to_string()))?;
        }
        if let Some(port) = unfed {
            return Err(InputError::new_err(unfed_text(app, port)));
        }
        if !app.tasks.is_empty() {
            check_samples(app, &given)?;
        }
        Ok(given)
    }

    /// Takes a mapping of some of the state.
    pub fn state(&self, values: &Bound<'_, PyAny>) -> PyResult<Given> {
        let ports = self.bundle.state();
        let mut given: Given = ports.iter().map(|_| None).collect();
        for (name, value) in dict(values)?.copy()? {
            let name = name.to_string();
            let Some(index) = ports.iter().position(|port| port.name == name) else {
                let help = suggest(&name, "state tensors", ports.iter().map(Port::name));
                return Err(InputError::new_err(format!("`{name}` is no state of the app\nhelp: {help}")));
            };
            given[index] = Some(Array::given(&value, &ports[index], false)?);
        }
        Ok(given)
    }

    /// The dict of outputs, from an array for each.
    pub fn outputs<'py>(&self, py: Python<'py>, arrays: &[Array]) -> PyResult<Bound<'py, PyDict>> {
        let outputs = PyDict::new(py);
        for (name, array) in self.outputs.iter().zip(arrays) {
            outputs.set_item(name, array.object(py))?;
        }
        Ok(outputs)
    }
}

/// A new array for each of `ports`.
pub fn arrays(py: Python<'_>, ports: &[Port], ticks: Option<usize>) -> PyResult<Vec<Array>> {
    ports.iter().map(|port| Array::new(py, port, ticks)).collect()
}

/// A dict of `tickwell.Port`s.
pub fn described<'py, 'a>(
    py: Python<'py>,
    ports: impl Iterator<Item = (&'a Port, &'a Meaning)>,
) -> PyResult<Bound<'py, PyDict>> {
    let (class, all) = (py.import("tickwell._arrays")?.getattr("Port")?, PyDict::new(py));
    for (port, meaning) in ports {
        let (shape, columns) = (PyTuple::new(py, &port.shape)?, PyTuple::new(py, &meaning.columns)?);
        let unit = meaning.effective_unit().map(|unit| unit.name);
        all.set_item(
            &port.name,
            class.call1((&port.name, descriptor(py, port.dtype), shape, columns, unit))?,
        )?;
    }
    Ok(all)
}

fn dict<'py>(values: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyDict>> {
    if let Ok(dict) = values.cast_exact::<PyDict>() {
        return Ok(dict.clone());
    }
    let Ok(mapping) = values.cast::<PyMapping>() else {
        let kind = values.get_type().name()?;
        let file = if values.extract::<std::path::PathBuf>().is_ok() {
            "\nhelp: for a recording in a file, use tickwell.run(TARGET, input=FILE)"
        } else {
            ""
        };
        return Err(InputError::new_err(format!(
            "give the arrays by name, as in {{\"x\": array}}, in place of this {kind}{file}"
        )));
    };
    let dict = PyDict::new(values.py());
    dict.update(mapping).map(|()| dict)
}

fn check_input_name(app: &App, name: &str) -> PyResult<()> {
    let inputs = || app.inputs.iter().map(|input| input.port.name());
    if inputs().chain(app.unread.iter().map(String::as_str)).any(|input| input == name) {
        return Ok(());
    }
    let help = match app.state.iter().any(|state| state.port.name == name) {
        true => "it is state, which the app feeds itself; `set_state` changes it".into(),
        false => suggest(name, "inputs", inputs()),
    };
    Err(InputError::new_err(format!("`{name}` is no input of the app; rename or remove it\nhelp: {help}")))
}

fn unfed_text(app: &App, port: &Port) -> String {
    let name = &port.name;
    let feeds = |output: &&Port| output.shape == port.shape && output.dtype == port.dtype;
    let otherwise = match (app.task_of_input(name), app.outputs.iter().map(|it| &it.port).find(feeds)) {
        (0, None) => String::new(),
        (0, Some(output)) => format!("; or, if it is state, load with state={{{name:?}: {:?}}}", output.name),
        _ => "; or None, if its task has no new sample".into(),
    };
    format!(
        "nothing feeds the input `{name}`\nhelp: give an array of that name ({}){otherwise}",
        port.signature()
    )
}

/// Refuses part of a task's sample.
fn check_samples(app: &App, given: &Given) -> PyResult<()> {
    for task in &app.tasks {
        let own = app
            .inputs
            .iter()
            .zip(given)
            .filter(|(it, _)| is_measured(it) && task.inputs.contains(&it.port.name));
        if own.clone().any(|(_, array)| array.is_some()) && own.clone().any(|(_, array)| array.is_none()) {
            let name = &task.name;
            return Err(InputError::new_err(format!(
                "give all the inputs of task `{name}`, or None for them all"
            )));
        }
    }
    Ok(())
}
