//! Why bytes are not a usable bundle. Messages give the remedy, and callers add the file's name.

/// The version of the bundle format that this build writes. It reads the earlier ones too.
pub const VERSION: u32 = 2;

/// Why a bundle cannot be read or made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file cannot be read.
    #[error("cannot read the bundle: {0}")]
    Io(#[from] std::io::Error),
    /// There is too little memory for its plan.
    #[error("cannot load the app's weights: {0}")]
    Memory(std::io::Error),
    /// It does not start as a bundle does.
    #[error("not a tickwell bundle; make one with `tickwell compile TARGET -o FILE`")]
    NotABundle,
    /// It is cut short, or its bytes have changed.
    #[error("the bundle is damaged: {0}; copy it again, or make it anew with `tickwell compile`")]
    Damaged(String),
    /// A later release wrote it.
    #[error(
        "the bundle has format version {0}, and this tickwell reads up to version {ours}; \
         update tickwell, or compile the app with this one",
        ours = VERSION
    )]
    Version(u32),
    /// It is whole, but its plan is for another release. [`crate::Sources`] can still be read.
    #[error(
        "the bundle's plan has version {0}, and this tickwell runs version {ours}; \
         rebuild it with `tickwell compile OLD.bundle -o NEW.bundle`",
        ours = tickwell_plan::VERSION
    )]
    PlanVersion(u32),
    /// Its parts contradict each other or pass a limit.
    #[error("the app is not valid: {0}")]
    Invalid(String),
}
