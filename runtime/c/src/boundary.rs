//! What every call does at the boundary: checks its pointers, and turns an error or a panic into a message.

use std::cell::RefCell;
use std::error::Error;
use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use crate::app::App;

pub type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

pub const ERROR: c_int = -1;
pub const OK: c_int = 0;
pub const REJECTED: c_int = 1;
pub const STOP: c_int = 2;

const NO_APP: &str = "the app is NULL; it was not opened, or has been closed";

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

/// This thread's last error. A thread that is ending has none.
pub fn message() -> *const c_char {
    MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// `text` for C, with any NUL in it spelled out.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// What `work` gives. If it fails or panics, the thread's message says why.
pub fn guard<T>(work: impl FnOnce() -> Result<T>) -> Option<T> {
    let text = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(value)) => return Some(value),
        Ok(Err(error)) => error.to_string(),
        Err(panic) => {
            let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            format!("tickwell has a bug: {}", cause.unwrap_or("it panicked"))
        }
    };
    _ = MESSAGE.try_with(|message| message.replace(c_string(&text)));
    None
}

/// [`guard`], for a call that reads an app.
pub fn read<'a, T>(app: Option<&'a App>, work: impl FnOnce(&'a App) -> Result<T>) -> Option<T> {
    guard(|| work(app.ok_or(NO_APP)?))
}

/// [`guard`], for a call that changes an app. After a panic in one, the others are refused.
pub fn change<T>(app: Option<&mut App>, work: impl FnOnce(&mut App) -> Result<T>) -> Option<T> {
    guard(|| {
        let app = app.ok_or(NO_APP)?;
        if std::mem::replace(&mut app.is_changing, true) {
            return Err(
                "an earlier call on this app met a bug, or another thread is using it; close it".into()
            );
        }
        let result = work(app);
        app.is_changing = false;
        result
    })
}

/// [`change`], for a call that gives only a status.
pub fn command(app: Option<&mut App>, work: impl FnOnce(&mut App) -> Result) -> c_int {
    change(app, |app| work(app).map(|()| app.show_output())).map_or(ERROR, |()| OK)
}

/// A `const char *` that is NULL or ends in a NUL. Only a caller in C can make one, and promises that.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Text(*const c_char);

impl Text {
    fn get(&self) -> Option<&CStr> {
        // SAFETY: it ends in a NUL, and lasts for the call that it is an argument of.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) })
    }

    pub fn name(&self) -> Result<&str> {
        Ok(self.get().ok_or("a name is NULL")?.to_str().map_err(|_| "a name is not UTF-8")?)
    }

    pub fn path(&self) -> Option<&Path> {
        self.get().map(|path| Path::new(OsStr::from_bytes(path.to_bytes())))
    }
}

#[cfg(test)]
mod tests {
    use tickwell_runtime::Bundle;

    use super::*;

    fn last_error() -> String {
        MESSAGE.with_borrow(|message| message.to_string_lossy().into())
    }

    #[test]
    fn a_panic_becomes_an_error_and_the_app_steps_no_more() {
        let bundle = Bundle::from_bytes(include_bytes!("../../../tests/fixtures/v1-demo.bundle")).unwrap();
        let mut app = App::new(bundle, None, 0).unwrap();
        assert_eq!(command(Some(&mut app), |_| Err("refused".into())), ERROR);
        assert_eq!(crate::tickwell_reset(Some(&mut app)), OK);
        assert_eq!(command(Some(&mut app), |_| panic!("on purpose")), ERROR);
        assert_eq!(last_error(), "tickwell has a bug: on purpose");
        assert_eq!(crate::tickwell_step(Some(&mut app), 0), ERROR);
        assert!(last_error().starts_with("an earlier call"), "{}", last_error());
        assert_eq!(crate::tickwell_close(Some(app)), OK);
    }
}
