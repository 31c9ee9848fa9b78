//! How work that takes a while speaks to its user.

/// Hears of notes, warnings and progress.
pub trait Observer {
    /// A line on what is being done.
    fn note(&self, text: &str);

    /// Something that may keep the board from working.
    fn warning(&self, text: &str);

    /// A transfer of `bytes` begins. The result is told the length of each part, and is dropped at the end.
    fn transfer(&self, doing: &str, bytes: u64) -> Box<dyn FnMut(usize)>;
}
