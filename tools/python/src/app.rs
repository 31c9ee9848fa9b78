//! The class `tickwell.App`. `tickwell/_native.pyi` gives its types.

use std::ffi::CString;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PySlice, PyTuple};
use tickwell_runtime::{Bundle, Dtype, Mode, OnMismatch, Stepper, Tensor};

use crate::arrays::Array;
use crate::ports::{Ports, arrays, described};
use crate::session::{News, Session, fill};
use crate::{Halted, InputError, RejectedTick, failed};

/// A shorter step keeps the GIL, since a busy thread that took it would keep it for milliseconds.
const LONG_STEP_NS: u64 = 50_000;
/// For about this many steps after a long one, such as a camera task's, the next may be long too.
const REMEMBERED_STEPS: u64 = 64;
/// How often a long run looks for Ctrl-C, and lets other threads at the app.
const SLICE: Duration = Duration::from_millis(50);

/// An app and its state. `tickwell.load` makes one.
#[pyclass(frozen, module = "tickwell")]
pub struct App {
    ports: Ports,
    /// `None` once it is closed. Whoever holds the lock never waits for the GIL.
    session: Mutex<Option<Session>>,
    /// The longest recent step, which fades.
    step_ns: AtomicU64,
}

impl App {
    /// Works on the session, and releases the GIL if that `is_long` or another thread has the session.
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        is_long: bool,
        work: impl FnOnce(&mut Session) -> PyResult<T> + Send,
    ) -> PyResult<T> {
        let closed = || failed("the app is closed");
        if !is_long && let Ok(mut session) = self.session.try_lock() {
            return work(session.as_mut().ok_or_else(closed)?);
        }
        py.detach(|| work(self.session.lock().map_err(|_| closed())?.as_mut().ok_or_else(closed)?))
    }

    fn read<T: Send>(&self, py: Python<'_>, read: impl FnOnce(&Stepper) -> T + Send) -> PyResult<T> {
        self.with(py, false, |session| Ok(read(&session.stepper)))
    }

    /// Makes a call that may wait for the disk.
    fn ask<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&mut Stepper) -> Result<T, tickwell_runtime::Error> + Send,
    ) -> PyResult<T> {
        self.with(py, true, |session| call(&mut session.stepper).map_err(failed))
    }
}

/// Gives `outputs`, unless the news is an exception.
fn conclude(outputs: Bound<'_, PyDict>, news: News) -> PyResult<Bound<'_, PyDict>> {
    let py = outputs.py();
    if let Some(message) = news.stop {
        return Err(Halted::new_err((message, outputs.unbind())));
    }
    for message in news.warnings {
        PyErr::warn(py, &py.get_type::<RejectedTick>(), &CString::new(message)?, 1)?;
    }
    Ok(outputs)
}

/// How many ticks `arrays` have, if they agree.
fn count_ticks<'a>(arrays: impl Iterator<Item = (&'a str, &'a Array)>) -> PyResult<usize> {
    let mut counts = arrays.map(|(name, array)| (name, array.ticks()));
    let Some((name, ticks)) = counts.next() else {
        return Err(InputError::new_err("with no inputs, give time_ns with a time for each tick"));
    };
    let Some((other, count)) = counts.find(|(_, count)| *count != ticks) else { return Ok(ticks) };
    Err(InputError::new_err(format!(
        "`{name}` has {ticks} ticks and `{other}` has {count}; the first axis of every array counts ticks, so cut \
         them to one length"
    )))
}

#[pymethods]
impl App {
    /// Opens a bundle as it is. `tickwell.load` takes any target.
    #[new]
    #[pyo3(signature = (bundle, store = None, on_mismatch = "refuse"))]
    fn new(py: Python<'_>, bundle: PathBuf, store: Option<PathBuf>, on_mismatch: &str) -> PyResult<Self> {
        let on_mismatch: OnMismatch =
            on_mismatch.parse().map_err(|error| failed(format!("on_mismatch: {error}")))?;
        let (bundle, session) = py.detach(|| {
            let bundle = Bundle::open(bundle).map_err(failed)?;
            let stepper = match store {
                Some(store) => Stepper::with_store(&bundle, store, on_mismatch),
                None => Stepper::new(&bundle),
            };
            Session::new(&bundle, stepper.map_err(failed)?).map(|session| (bundle, session))
        })?;
        for warning in session.stepper.warnings() {
            py.import("tickwell._command")?.getattr("LOG")?.call_method1("warning", ("%s", warning))?;
        }
        Ok(Self {
            ports: Ports::new(py, bundle),
            session: Some(session).into(),
            step_ns: LONG_STEP_NS.into(),
        })
    }

    /// Runs one tick, and gives a new array for each output.
    #[pyo3(signature = (inputs, time_ns = None))]
    fn step<'py>(&self, inputs: &Bound<'py, PyAny>, time_ns: Option<i64>) -> PyResult<Bound<'py, PyDict>> {
        let (py, inputs) = (inputs.py(), self.ports.inputs(inputs, false)?);
        let (mut outputs, mut news) = (arrays(py, self.ports.bundle.outputs(), None)?, News::default());
        let recent_ns = self.step_ns.load(Relaxed);
        let took = self.with(py, recent_ns >= LONG_STEP_NS, |session| {
            let start = Instant::now();
            session.tick((&inputs, &mut outputs), 0, time_ns, &mut news).map(|()| start.elapsed())
        })?;
        self.step_ns.store((took.as_nanos() as u64).max(recent_ns - recent_ns / REMEMBERED_STEPS), Relaxed);
        conclude(self.ports.outputs(py, &outputs)?, news)
    }

    /// Runs a tick for each row of the arrays, and gives arrays with a row for each tick.
    #[pyo3(signature = (inputs, time_ns = None))]
    fn run<'py>(
        &self,
        inputs: &Bound<'py, PyAny>,
        time_ns: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (py, bundle, inputs) = (inputs.py(), &self.ports.bundle, self.ports.inputs(inputs, true)?);
        let clock = Tensor::new("time_ns", Dtype::I64, &[]);
        let times = time_ns.map(|times| Array::given(times, &clock, true)).transpose()?;
        let named = bundle.inputs().iter().map(|port| port.name()).zip(&inputs).chain([("time_ns", &times)]);
        let ticks = count_ticks(named.filter_map(|(name, array)| Some((name, array.as_ref()?))))?;
        let time = |row| times.as_ref().map(|times| bytemuck::pod_read_unaligned::<i64>(times.bytes(row)));
        if let Some(row) = (1..ticks).find(|&row| time(row) < time(row - 1)) {
            return Err(InputError::new_err(format!("the times go backwards at row {row}")));
        }

        let (mut outputs, mut news, mut done) =
            (arrays(py, bundle.outputs(), Some(ticks))?, News::default(), 0);
        while done < ticks && news.stop.is_none() {
            py.check_signals()?;
            self.with(py, true, |session| {
                let start = Instant::now();
                while done < ticks && news.stop.is_none() && start.elapsed() < SLICE {
                    session.tick((&inputs, &mut outputs), done, time(done), &mut news)?;
                    done += 1;
                }
                Ok(())
            })?;
        }
        let outputs = self.ports.outputs(py, &outputs)?;
        for (name, array) in outputs.copy()?.iter().filter(|_| done < ticks) {
            outputs.set_item(name, array.get_item(PySlice::new(py, 0, done.cast_signed(), 1))?)?;
        }
        conclude(outputs, news)
    }

    /// A copy of each tensor of the state.
    fn get_state<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let ports = self.ports.bundle.state();
        let (mut copies, state) = (arrays(py, ports, None)?, PyDict::new(py));
        self.read(py, |stepper| fill(&mut copies, 0, ports, stepper.state()))?;
        ports.iter().zip(&copies).try_for_each(|(port, copy)| state.set_item(&port.name, copy.object(py)))?;
        Ok(state)
    }

    /// Replaces the tensors of the state that are named, and leaves the others.
    fn set_state(&self, state: &Bound<'_, PyAny>) -> PyResult<()> {
        let given = self.ports.state(state)?;
        self.with(state.py(), false, |session| session.set_state(&given))
    }

    /// Returns to the initial state, and lets times start again.
    fn reset(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, false, |session| {
            session.reset();
            Ok(())
        })
    }

    /// Undoes so many good ticks.
    fn rewind(&self, py: Python<'_>, ticks: usize) -> PyResult<()> {
        self.with(py, false, |session| session.stepper.try_rewind(ticks).map_err(failed))
    }

    /// Says that the outputs move something, so that the app restarts from rest, now and after a pause this long.
    fn drive_actuators(&self, py: Python<'_>, timeout_ns: u64) -> PyResult<()> {
        self.ask(py, |stepper| stepper.drive_actuators(Duration::from_nanos(timeout_ns)))
    }

    /// Starts from rest and ramps in, from the next step on.
    fn arm(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, false, |session| session.stepper.arm().map_err(failed))
    }

    /// Takes the commands to their safe values. Keep stepping until their ramps have ended.
    fn disarm(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, false, |session| session.stepper.disarm().map_err(failed))
    }

    /// As `disarm`, and nothing arms the app until it is cleared. If nothing moves, it waits for the store.
    fn stop(&self, py: Python<'_>) -> PyResult<()> {
        // Steps carry a stop to the store. An app that moves needs them at once, and any other may get none.
        let must_save = self.with(py, false, |Session { stepper, .. }| {
            let is_still =
                stepper.mode_report().is_some_and(|it| it.mode == Mode::Disarmed && !it.ramping_out);
            stepper.stop().map(|()| is_still && stepper.store_report().is_some()).map_err(failed)
        })?;
        if must_save { self.checkpoint(py) } else { Ok(()) }
    }

    /// Ends a stop. The app is then disarmed.
    fn clear(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, false, |session| session.stepper.clear().map_err(failed))
    }

    /// Saves the state, and waits until it is durable.
    fn checkpoint(&self, py: Python<'_>) -> PyResult<()> {
        self.ask(py, Stepper::checkpoint)
    }

    /// Keeps the state in the store under a name.
    fn save_snapshot(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        self.ask(py, |stepper| stepper.save_snapshot(name))
    }

    /// Switches to the state that the store has under a name.
    fn load_snapshot(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        self.ask(py, |stepper| stepper.load_snapshot(name))
    }

    /// Erases a snapshot.
    fn delete_snapshot(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        self.ask(py, |stepper| stepper.delete_snapshot(name))
    }

    /// The names of the store's snapshots.
    fn snapshots(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        Ok(self.ask(py, |stepper| stepper.snapshots())?.into_iter().map(|snapshot| snapshot.name).collect())
    }

    /// How the store stands, or None without one.
    fn store_report<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let report = serde_json::to_string(&self.read(py, Stepper::store_report)?).map_err(failed)?;
        py.import("json")?.call_method1("loads", (report,))
    }

    /// Saves the state, if there is a store, and waits until it is durable. Closing again does nothing.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| {
            let mut session = self.session.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
            session.take().map_or(Ok(()), |session| session.stepper.finish().map(drop).map_err(failed))
        })
    }

    fn __enter__(app: Py<Self>) -> Py<Self> {
        app
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.close(py)
    }

    fn __repr__(&self) -> String {
        format!("<tickwell.App {:?}>", self.name())
    }

    /// The app's name.
    #[getter]
    fn name(&self) -> &str {
        self.ports.bundle.name()
    }

    /// The time between ticks, if the app has a rate.
    #[getter]
    fn period_ns(&self) -> Option<u64> {
        self.ports.bundle.app().tick.period_ns
    }

    /// What each tick takes, by name.
    #[getter]
    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        described(py, self.ports.bundle.app().inputs.iter().map(|input| (&input.port, &input.meaning)))
    }

    /// What each tick gives, by name.
    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        described(py, self.ports.bundle.app().outputs.iter().map(|output| (&output.port, &output.meaning)))
    }

    /// The number of the next tick.
    #[getter]
    fn tick(&self, py: Python<'_>) -> PyResult<u64> {
        self.read(py, Stepper::tick)
    }

    /// Whether the state came from the store.
    #[getter]
    fn resumed(&self, py: Python<'_>) -> PyResult<bool> {
        self.read(py, Stepper::resumed)
    }

    /// Why the last tick was rejected, or None.
    #[getter]
    fn fault(&self, py: Python<'_>) -> PyResult<Option<String>> {
        self.read(py, Stepper::describe_fault)
    }

    /// Where the app stands in its life cycle, or None if it has none.
    #[getter]
    fn mode(&self, py: Python<'_>) -> PyResult<Option<&'static str>> {
        self.read(py, |stepper| stepper.mode().map(|mode| mode.name()))
    }

    /// What led to that mode.
    #[getter]
    fn mode_cause(&self, py: Python<'_>) -> PyResult<Option<String>> {
        self.read(py, |stepper| stepper.mode_report().map(|report| report.cause))
    }

    /// How many ticks have been rejected since it was loaded.
    #[getter]
    fn rejected_ticks(&self, py: Python<'_>) -> PyResult<u64> {
        self.with(py, false, |session| Ok(session.rejected_ticks))
    }
}
