//! What the lines above a table's rows say of its rate, its scales and its units.

use tickwell_bundle::Quantity;
use tickwell_bundle::units::{self, Dimension, Unit};

use crate::columns::{self, words};

fn tokens(line: &str) -> impl Iterator<Item = &str> {
    line.split([' ', '\t', ',', ';', ':', '=', '[', ']', '(', ')', '"']).filter(|token| !token.is_empty())
}

/// A number, which may have a unit right behind it.
fn leading_number(token: &str) -> Option<f64> {
    token.trim_end_matches(|c: char| c.is_alphabetic()).parse().ok().filter(|number: &f64| number.is_normal())
}

/// The rates that they give for the rows, in Hz.
pub fn rates(titles: &[String]) -> impl Iterator<Item = f64> {
    let has = |line: &str, any: &[&str]| any.iter().any(|word| line.to_lowercase().contains(word));
    let others = ["filter", "cut", "band", "lpf", "mag", "gps", "gnss", "baro", "baud"];
    let lines = titles.iter().filter(move |line| has(line, &["rate", "sampl", "odr"]) && !has(line, &others));
    lines.flat_map(|line| tokens(line).filter_map(leading_number))
}

/// What the values of a quantity, or else the times, are to be multiplied by, as in `gscale,0.001`; and that line.
pub fn scale(titles: &[String], quantity: Quantity) -> Option<(f64, &String)> {
    titles.iter().find_map(|line| {
        let (lower, number) = (line.to_lowercase(), tokens(line).find_map(leading_number)?);
        let marks = ["scal", "factor", "multiplier", "sensitivity", "lsb", "resolution"];
        let marks = &marks[..if quantity == Quantity::Dt { 3 } else { marks.len() }];
        let subject = &lower[..marks.iter().filter_map(|mark| lower.find(mark)).min()?];
        let subject = if words(subject).is_empty() { lower.split([',', ':', '=']).next()? } else { subject };
        let is_meant = match quantity {
            Quantity::Dt => {
                words(subject).iter().any(|word| word == "t" || word.starts_with("tim") || word == "tick")
            }
            _ => columns::quantity(subject) == Some(quantity),
        };
        // `16 bit` and `2000 dps` are settings, where `16.4 LSB/dps` is a scale.
        let has = |any: &[&str]| words(line).iter().any(|word| any.contains(&word.as_str()));
        let has_unit = quantity.dimension().is_some_and(|it| units(line, it).next().is_some());
        let is_setting = number >= 2.0
            && number.fract() == 0.0
            && (has_unit || has(&["bit", "bits"]) || is_range(line))
            && !has(&["lsb", "lsbs", "per", "count", "counts", "digit"]);
        // A sensitivity is given as counts to the unit as often as the other way round.
        (is_meant && !is_setting && !lower.contains("full") && number > 0.0)
            .then(|| (number.min(1.0 / number), line))
    })
}

fn is_range(line: &str) -> bool {
    line.contains('±') || line.contains("+/-") || words(line).iter().any(|it| it == "range" || it == "full")
}

/// The units of this dimension that a line names, other than in a range such as `±2000 deg/s`.
pub fn units(line: &str, dimension: Dimension) -> impl Iterator<Item = &'static Unit> {
    let is_range = is_range(line);
    let bare = |token: &'_ str| token.to_lowercase().replace("lsb/", "").replace("/lsb", "");
    tokens(line)
        .filter(move |_| !is_range)
        .filter_map(move |token| units::find(&bare(token), Some(dimension)))
}
