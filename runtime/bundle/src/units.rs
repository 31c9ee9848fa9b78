//! Units of measurement as manifests and loggers spell them.
//!
//! Spellings are compared after [`fold`], so one entry stands for all its cases and punctuations.

use std::collections::HashMap;
use std::f64::consts::PI;
use std::sync::LazyLock;

/// What a unit measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Dimension {
    Acceleration,
    AngularRate,
    MagneticField,
    Time,
    Angle,
    Length,
    Speed,
}

impl Dimension {
    /// Its SI unit.
    pub fn si(self) -> &'static Unit {
        self.units().find(|unit| unit.si == 1.0).expect("every dimension has its SI unit in the table")
    }

    /// All its units.
    pub fn units(self) -> impl Iterator<Item = &'static Unit> {
        UNITS.iter().filter(move |unit| unit.dimension == self)
    }
}

/// A unit.
#[derive(Debug, PartialEq)]
pub struct Unit {
    /// The spelling that tickwell writes.
    pub name: &'static str,
    /// What it measures.
    pub dimension: Dimension,
    /// One of it, in the SI unit.
    pub si: f64,
    /// Its other spellings, folded and separated by spaces.
    spellings: &'static str,
}

impl Unit {
    /// What turns a value in this unit into one in `other`, which has the same dimension.
    pub fn factor_to(&self, other: &Self) -> f64 {
        self.si / other.si
    }
}

const fn unit(name: &'static str, dimension: Dimension, si: f64, spellings: &'static str) -> Unit {
    Unit { name, dimension, si, spellings }
}

/// Standard gravity, in m/s².
pub const GRAVITY: f64 = 9.80665;
const DEGREE: f64 = PI / 180.0;
const MULTIPLIER_LETTERS: usize = 32;

/// The words that compound units are spelled out with, each before any that is part of it.
const SYMBOLS: [(&str, &str); 15] = [
    ("per", "/"),
    ("squared", "2"),
    ("milli", "m"),
    ("seconds", "s"),
    ("second", "s"),
    ("sec", "s"),
    ("degrees", "deg"),
    ("degree", "deg"),
    ("radians", "rad"),
    ("radian", "rad"),
    ("metres", "m"),
    ("meters", "m"),
    ("metre", "m"),
    ("meter", "m"),
    ("feet", "ft"),
];

/// Every unit. Where two dimensions share a spelling, the first is meant unless the dimension is known.
pub static UNITS: &[Unit] = {
    use Dimension::*;
    &[
        unit("s", Time, 1.0, "sec secs second seconds"),
        unit("ms", Time, 1e-3, "msec msecs millis millisecond milliseconds"),
        unit("us", Time, 1e-6, "usec usecs micros microsecond microseconds"),
        unit("ns", Time, 1e-9, "nsec nsecs nanos nanosecond nanoseconds"),
        unit("min", Time, 60.0, "mins minute minutes"),
        unit("m/s^2", Acceleration, 1.0, "m/s/s m/sec2 ms-2 ms2 mss mps2 m/ss m/sec/sec"),
        unit("g", Acceleration, GRAVITY, "gs g's gee gn g-force gforce"),
        unit("mg", Acceleration, GRAVITY * 1e-3, "millig milli-g"),
        unit("cm/s^2", Acceleration, 1e-2, "cms-2 cms2"),
        unit("mm/s^2", Acceleration, 1e-3, "mms-2 mms2"),
        unit("ft/s^2", Acceleration, 0.3048, "ft/s/s fts-2 fts2"),
        unit("rad/s", AngularRate, 1.0, "rad/sec rads-1 rads radps radians/s radians/sec radians/second"),
        unit("mrad/s", AngularRate, 1e-3, "mrads-1 mrads"),
        unit(
            "deg/s",
            AngularRate,
            DEGREE,
            "deg/sec degs-1 degs dps degps degrees/s degrees/sec degrees/second",
        ),
        unit("mdeg/s", AngularRate, DEGREE * 1e-3, "mdps mdegs"),
        unit("rpm", AngularRate, PI / 30.0, "rev/min"),
        unit("T", MagneticField, 1.0, "tesla"),
        unit("mT", MagneticField, 1e-3, "millitesla"),
        unit("uT", MagneticField, 1e-6, "microtesla"),
        unit("nT", MagneticField, 1e-9, "nanotesla"),
        unit("gauss", MagneticField, 1e-4, "g ga gs"),
        unit("mgauss", MagneticField, 1e-7, "mg mga milligauss"),
        unit("rad", Angle, 1.0, "radian radians"),
        unit("deg", Angle, DEGREE, "degree degrees"),
        unit("rev", Angle, 2.0 * PI, "turn turns"),
        unit("m", Length, 1.0, "metre metres meter meters"),
        unit("cm", Length, 1e-2, ""),
        unit("mm", Length, 1e-3, ""),
        unit("m/s", Speed, 1.0, "m/sec ms-1 mps"),
        unit("mm/s", Speed, 1e-3, "mms-1"),
        unit("km/h", Speed, 1.0 / 3.6, "kph kmh"),
    ]
};

/// A spelling in lower-case ASCII, without the punctuation that writers differ in.
pub fn fold(spelling: &str) -> String {
    let mut folded = String::new();
    for c in spelling.chars().flat_map(char::to_lowercase) {
        match c {
            'µ' | 'μ' => folded.push('u'),
            '°' | 'º' => folded.push_str("deg"),
            '²' => folded.push('2'),
            '¹' => folded.push('1'),
            '⁻' | '−' => folded.push('-'),
            '^' | '*' | '·' | '⋅' | '.' | '_' | '{' | '}' | '(' | ')' => {}
            c if c.is_whitespace() => {}
            c => folded.push(c),
        }
    }
    folded
}

/// The unit with this spelling, among those of `dimension` if that is known.
pub fn find(spelling: &str, dimension: Option<Dimension>) -> Option<&'static Unit> {
    // A wide table asks this many times for each of its headings.
    static BY_SPELLING: LazyLock<HashMap<String, Vec<&Unit>>> = LazyLock::new(|| {
        let mut index = HashMap::<_, Vec<_>>::new();
        for unit in UNITS {
            let spellings = unit.spellings.split_whitespace().chain([unit.name]);
            spellings.for_each(|spelling| index.entry(fold(spelling)).or_default().push(unit));
        }
        index
    });
    let fits = |unit: &&Unit| dimension.is_none_or(|dimension| dimension == unit.dimension);
    let spelled = |folded: &str| BY_SPELLING.get(folded)?.iter().copied().find(fits);
    let shorten = |text: String, &(word, symbol): &(&str, &str)| {
        if text.contains(word) { text.replace(word, symbol) } else { text }
    };
    let folded = fold(spelling);
    spelled(&folded).or_else(|| spelled(&SYMBOLS.iter().fold(folded, shorten)))
}

/// The size of a unit that may have a multiplier in front, as `0.061 mg` has, in the SI unit.
pub fn size(spelling: &str, dimension: Dimension) -> Option<f64> {
    let starts = spelling.char_indices().take(MULTIPLIER_LETTERS).map(|(at, _)| spelling.split_at(at));
    let mut sizes = starts.filter_map(|(multiplier, unit)| {
        let multiplier: f64 = if multiplier.is_empty() { 1.0 } else { multiplier.trim().parse().ok()? };
        Some(multiplier * find(unit, Some(dimension))?.si)
    });
    sizes.next().filter(|size| size.is_normal())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_find_their_unit() {
        let name = |spelling, dimension| find(spelling, dimension).map(|unit| unit.name);
        for spelling in ["m/s²", "M/S^2", "m s^-2", "m·s⁻²", "m/s/s", "m_s2", "m/s**2"] {
            assert_eq!(name(spelling, None), Some("m/s^2"), "{spelling}");
        }
        assert_eq!(name("°/s", None), Some("deg/s"));
        assert_eq!(name("Degree/Second", None), Some("deg/s"));
        assert_eq!(name("metres per second squared", None), Some("m/s^2"));
        assert_eq!(size("0.5 mg", Dimension::Acceleration), Some(GRAVITY * 5e-4));
        assert_eq!(name("µT", None), Some("uT"));
        assert_eq!(name("G", None), Some("g"));
        assert_eq!(name("G", Some(Dimension::MagneticField)), Some("gauss"));
        assert_eq!(name("deg/s", Some(Dimension::Acceleration)), None);
        assert_eq!(name("", None), None);
    }

    #[test]
    fn each_name_means_one_unit() {
        for unit in UNITS {
            assert_eq!(find(unit.name, None), Some(unit));
            assert_eq!(unit.dimension.si().si, 1.0);
            assert!(unit.spellings.split_whitespace().all(|spelling| fold(spelling) == spelling), "{unit:?}");
        }
    }
}
