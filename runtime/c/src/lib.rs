//! tickwell for C and C++: a [`Stepper`](tickwell_runtime::Stepper) behind the functions of `include/tickwell.h`.
//!
//! The header describes each function, and `tests/c` holds it to the signatures here. A function that takes a plain
//! pointer is `unsafe`, and needs what the header says of it. Each is exported under a name that starts with
//! `tickwell_`, so that no other library's symbol is replaced.
#![allow(missing_docs, clippy::missing_safety_doc, reason = "the header has their documentation")]

mod app;
mod boundary;
mod ports;

use std::ffi::{c_char, c_int, c_void};
use std::time::Duration;
use std::{ptr, slice};

use tickwell_runtime::Bundle;

use crate::app::{App, keep};
use crate::boundary::{ERROR, OK, Text, change, command, guard, read};
use crate::ports::{Described, STATE};

const NO_MODE: c_int = -1;
const NO_VALUES: &str = "the pointer to the data is NULL";

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_error() -> *const c_char {
    boundary::message()
}

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_open(bundle: Text, store: Text, on_mismatch: c_int) -> Option<Box<App>> {
    guard(|| {
        App::new(Bundle::open(bundle.path().ok_or("the bundle's path is NULL")?)?, store.path(), on_mismatch)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickwell_open_bytes(
    bytes: *const c_void,
    size: usize,
    store: Text,
    on_mismatch: c_int,
) -> Option<Box<App>> {
    // SAFETY: the caller has that many bytes there.
    let bytes = (!bytes.is_null()).then(|| unsafe { slice::from_raw_parts(bytes.cast(), size) });
    guard(|| App::new(Bundle::from_bytes(bytes.ok_or(NO_VALUES)?)?, store.path(), on_mismatch))
}

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_close(app: Option<Box<App>>) -> c_int {
    guard(|| Ok(app.map(|app| app.stepper.finish()).transpose()?)).map_or(ERROR, |_| OK)
}

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_warnings(app: Option<&App>) -> *const c_char {
    read(app, |app| Ok(app.warnings.as_ptr())).unwrap_or(ptr::null())
}

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_resumed(app: Option<&App>) -> bool {
    read(app, |app| Ok(app.stepper.resumed())).unwrap_or(false)
}

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_period_ns(app: Option<&App>) -> u64 {
    read(app, |app| Ok(app.bundle.app().tick.period_ns)).flatten().unwrap_or(0)
}

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_find(app: Option<&App>, kind: c_int, name: Text) -> Option<&Described> {
    read(app, |app| app.ports.find(kind, name.name()?))
}

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_port_at(app: Option<&App>, kind: c_int, index: usize) -> Option<&Described> {
    read(app, |app| app.ports.all(kind))?.get(index)
}

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_input(
    app: Option<&mut App>,
    name: Text,
    dtype: c_int,
    count: usize,
) -> *mut c_void {
    change(app, |app| app.input(name.name()?, dtype, count)).map_or(ptr::null_mut(), |start| start.cast())
}

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_output(
    app: Option<&mut App>,
    name: Text,
    dtype: c_int,
    count: usize,
) -> *const c_void {
    change(app, |app| app.output(name.name()?, dtype, count)).map_or(ptr::null(), |start| start.cast())
}

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_step(app: Option<&mut App>, time_ns: u64) -> c_int {
    change(app, |app| app.step(time_ns)).unwrap_or(ERROR)
}

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_fault(app: Option<&mut App>) -> *const c_char {
    change(app, |app| Ok(keep(&mut app.fault, app.stepper.describe_fault()))).unwrap_or(ptr::null())
}

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_tick(app: Option<&App>) -> u64 {
    read(app, |app| Ok(app.stepper.tick())).unwrap_or(0)
}

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_drive_actuators(app: Option<&mut App>, timeout_ns: u64) -> c_int {
    command(app, |app| Ok(app.stepper.drive_actuators(Duration::from_nanos(timeout_ns))?))
}

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_sample(app: Option<&mut App>, task: Text, time_ns: u64) -> c_int {
    command(app, |app| app.sample(task.name()?, time_ns))
}

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_sample_apart(app: Option<&mut App>, task: Text) -> c_int {
    command(app, |app| Ok(app.stepper.sample_apart(task.name()?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_arm(app: Option<&mut App>) -> c_int {
    command(app, |app| Ok(app.stepper.arm()?))
}

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_disarm(app: Option<&mut App>) -> c_int {
    command(app, |app| Ok(app.stepper.disarm()?))
}

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_stop(app: Option<&mut App>) -> c_int {
    command(app, |app| Ok(app.stepper.stop()?))
}

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_clear(app: Option<&mut App>) -> c_int {
    command(app, |app| Ok(app.stepper.clear()?))
}

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_get_mode(app: Option<&App>) -> c_int {
    read(app, |app| Ok(app.stepper.mode())).flatten().map_or(NO_MODE, |mode| mode as c_int)
}

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_mode_cause(app: Option<&mut App>) -> *const c_char {
    change(app, |app| Ok(keep(&mut app.cause, app.stepper.mode_report().map(|report| report.cause))))
        .unwrap_or(ptr::null())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickwell_get_state(
    app: Option<&mut App>,
    name: Text,
    dtype: c_int,
    count: usize,
    values: *mut c_void,
) -> c_int {
    command(app, |app| {
        let bytes = app.ports.checked(STATE, name.name()?, dtype, count)?.span().bytes(app.stepper.state());
        let values = (!values.is_null()).then_some(values.cast::<u8>()).ok_or(NO_VALUES)?;
        // SAFETY: the caller has room there for `count` elements of `dtype`, which is what the tensor has.
        unsafe { values.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickwell_set_state(
    app: Option<&mut App>,
    name: Text,
    dtype: c_int,
    count: usize,
    values: *const c_void,
) -> c_int {
    command(app, |app| {
        let mut row = app.stepper.state().to_vec();
        let bytes = app.ports.checked(STATE, name.name()?, dtype, count)?.span().bytes_mut(&mut row);
        let values = (!values.is_null()).then_some(values.cast::<u8>()).ok_or(NO_VALUES)?;
        // SAFETY: the caller has `count` elements of `dtype` there, which is what the tensor has.
        unsafe { values.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
        Ok(app.stepper.set_state(&row)?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_reset(app: Option<&mut App>) -> c_int {
    command(app, |app| {
        app.reset();
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_rewind(app: Option<&mut App>, ticks: usize) -> c_int {
    command(app, |app| Ok(app.stepper.try_rewind(ticks)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_checkpoint(app: Option<&mut App>) -> c_int {
    command(app, |app| Ok(app.stepper.checkpoint()?))
}

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_save_snapshot(app: Option<&mut App>, name: Text) -> c_int {
    command(app, |app| Ok(app.stepper.save_snapshot(name.name()?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_load_snapshot(app: Option<&mut App>, name: Text) -> c_int {
    command(app, |app| Ok(app.stepper.load_snapshot(name.name()?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_delete_snapshot(app: Option<&mut App>, name: Text) -> c_int {
    command(app, |app| Ok(app.stepper.delete_snapshot(name.name()?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn tickwell_store_trouble(app: Option<&mut App>) -> *const c_char {
    change(app, |app| {
        Ok(keep(&mut app.trouble, app.stepper.store_report().and_then(|report| report.trouble)))
    })
    .unwrap_or(ptr::null())
}
