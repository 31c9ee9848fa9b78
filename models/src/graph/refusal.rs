//! Why something cannot be planned.

/// Why a node cannot be planned, as a clause that follows its name.
#[derive(Debug)]
pub(crate) struct Refusal(pub String);

impl From<std::io::Error> for Refusal {
    fn from(error: std::io::Error) -> Self {
        Self(format!("its weights cannot be read: {error}"))
    }
}

pub(crate) type Result<T> = std::result::Result<T, Refusal>;

/// Returns a [`Refusal`].
macro_rules! refuse {
    ($($text:tt)*) => { return Err($crate::graph::Refusal(format!($($text)*))) };
}
/// Returns a [`Refusal`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($text:tt)*) => { if $condition {} else { $crate::graph::refuse!($($text)*) } };
}
pub(crate) use {refuse, require};
