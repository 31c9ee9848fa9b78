//! Names and times as the cells of a table hold them.

use tickwell_bundle::text::duration_text;

/// A user's name on one line, of at most `most` characters.
pub fn plain(text: &str, most: usize) -> String {
    let shown = text.chars().take(most).map(|c| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c });
    shown.chain(text.chars().nth(most).map(|_| '…')).collect()
}

/// A duration, to three figures.
pub fn time(ns: u64) -> String {
    let unit = 10u64.pow(ns.max(1).ilog10().saturating_sub(2));
    duration_text(ns.saturating_add(unit / 2) / unit * unit)
}
