//! Finds the columns of a physical quantity from the words that loggers use for it.
//!
//! A wrong column is worse than none, so a heading with any sign of being something else is passed over,
//! and two sets that fit equally well are an error.

use std::collections::BTreeMap;

use tickwell_bundle::Quantity::{self, Acceleration, AngularRate, MagneticField, Orientation};
use tickwell_bundle::units;

use super::heading::{Heading, listed, words};

/// The words that name each quantity, and the letters that do when they come first or just before the axis.
const NAMES: [(Quantity, &str, &str); 4] = [
    (MagneticField, "mag magn magnet magneto magnetometer magnetic magneticfield compass", "m b h"),
    (
        Acceleration,
        "acc accl accel acce acceleration accelerometer accelero linearacceleration specific 加速度",
        "a ac",
    ),
    (
        AngularRate,
        "gyro gyr gyros gyroscope omega angular angularvelocity angularrate angvel rotationrate 角速度",
        "g w gy",
    ),
    (Orientation, "quat quaternion orientation", "q"),
];
/// Words that make a column something derived from the measurement, or something to compare it with.
const OTHER: &str = "cov covariance var variance std stddev sd sigma bias offset drift scale noise err error \
    residual accuracy status clipping temp temperature norm abs absolute magnitude min max mean rms delta inc \
    integral integrated jerk angle euler free user dynamic gravity grav earth world global nav ned enu gt truth \
    true ground groundtruth ref reference mocap vicon optical est estimate estimated pred predicted cmd command \
    desired target setpoint pos position without twist";
/// Words that make a set the second choice.
const LESSER: &str = "raw uncal uncalibrated uncomp uncompensated high highg filt unfilt filtered smoothed motion roll pitch yaw";
const AXES: [&str; 4] = ["x", "y", "z", "w"];

/// Lower is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// Said to include gravity, in a file whose plain acceleration therefore does not.
    Total,
    Plain,
    Lesser,
}

/// One column's part in a set.
struct Member {
    rank: Rank,
    /// The words that the set's columns share.
    family: Vec<String>,
    axis: String,
}

/// The sets of columns that fit best, each in the order of the input's elements.
pub(super) fn sets(headings: &[Heading<'_>], quantity: Quantity, input: &str) -> Vec<Vec<usize>> {
    let is_ros = headings
        .iter()
        .any(|heading| ["angularvel", "angvel"].iter().any(|name| heading.key().contains(name)));
    let mut families = BTreeMap::<_, Vec<(String, usize)>>::new();
    for (column, heading) in headings.iter().enumerate() {
        if let Some(Member { rank, family, axis }) = member(heading, quantity, is_ros) {
            families.entry((rank, family)).or_default().push((axis, column));
        }
    }
    // An input called `left_accel` prefers the columns that say `left`.
    let own: Vec<String> = words(input).into_iter().filter(|word| named(word).is_none()).collect();
    let mut found = Vec::new();
    for ((rank, family), members) in &families {
        let strangeness = own.iter().filter(|word| !family.contains(word)).count();
        found.extend(complete(members, quantity).into_iter().map(|set| ((strangeness, *rank), set)));
    }
    let best = found.iter().map(|(order, _)| *order).min();
    let mut sets: Vec<_> =
        found.into_iter().filter(|(order, _)| Some(*order) == best).map(|(_, set)| set).collect();
    sets.sort();
    sets
}

/// The set that these columns make, or two if an axis is there twice.
fn complete(members: &[(String, usize)], quantity: Quantity) -> Vec<Vec<usize>> {
    let orders: &[&[&str]] = match quantity {
        Orientation => &[&["w", "x", "y", "z"]],
        _ => &[&["x", "y", "z"], &["0", "1", "2"], &["1", "2", "3"]],
    };
    let fits = |order: &&&[&str]| members.iter().all(|(axis, _)| order.contains(&axis.as_str()));
    let Some(order) = orders.iter().find(fits) else { return Vec::new() };
    let with =
        |axis: &'static str| members.iter().filter(move |member| member.0 == axis).map(|member| member.1);
    let first: Option<Vec<usize>> = order.iter().map(|axis| with(axis).next()).collect();
    let last: Option<Vec<usize>> = order.iter().map(|axis| with(axis).next_back()).collect();
    let mut sets: Vec<_> = first.into_iter().chain(last).collect();
    sets.dedup();
    sets
}

/// The quantity that a word, or a letter such as `a`, stands for.
pub fn quantity(text: &str) -> Option<Quantity> {
    words(text).iter().find_map(|word| named(word).or_else(|| lettered(word)))
}

fn named(word: &str) -> Option<Quantity> {
    NAMES.iter().find(|(_, names, _)| listed(names, word)).map(|entry| entry.0)
}

fn lettered(word: &str) -> Option<Quantity> {
    NAMES.iter().find(|(_, _, letters)| listed(letters, word)).map(|entry| entry.0)
}

/// The heading with run-together words parted, as `accx`, `xgyro` and `gFx` have them.
pub fn parted<'a>(heading: &Heading<'a>) -> Heading<'a> {
    let key = heading.key();
    let force = ["gforce", "gf"].iter().find_map(|prefix| key.strip_prefix(prefix));
    if let Some(axis) = force.filter(|axis| AXES.contains(axis)) {
        return Heading { words: ["total", "acc", axis, "g"].map(String::from).into(), ..*heading };
    }
    let part = |word: &String| {
        let is_name = |name: &&str| named(name).or(lettered(name)).is_some();
        // A unit may follow, or the `OUT` of a register's name.
        let is_end = |name: &str, rest: &str| {
            ["", "out"].contains(&rest)
                || units::find(rest, None).is_some_and(|_| rest.len() > 2 || named(name).is_some())
        };
        let after = |axis: &&str| {
            let (name, rest) = word
                .rsplit_once(axis)
                .filter(|(name, rest)| (is_name(name) || *rest == "out") && is_end(name, rest))?;
            Some([name, axis, rest].into_iter().filter(|part| !part.is_empty()).map(String::from).collect())
        };
        let before = |axis: &&str| {
            Some(vec![word.strip_prefix(axis).filter(|name| named(name).is_some())?.into(), axis.to_string()])
        };
        AXES.iter().find_map(after).or_else(|| AXES.iter().find_map(before)).unwrap_or(vec![word.clone()])
    };
    match heading.has("x y z") {
        true => heading.clone(),
        false => Heading { words: heading.words.iter().flat_map(part).collect(), ..*heading },
    }
}

/// Which word names the axis, and that axis.
fn axis(words: &[String], quantity: Quantity) -> Option<(usize, String)> {
    let letters = &AXES[..if quantity == Orientation { 4 } else { 3 }];
    let last = |among: &[&str]| words.iter().rposition(|word| among.contains(&word.as_str()));
    let turns = ["roll", "pitch", "yaw"];
    if let Some(at) = last(letters) {
        Some((at, words[at].clone()))
    } else if let Some(at) =
        last(&turns).filter(|_| words.iter().any(|word| word.starts_with("gyr") || word == "rate"))
    {
        Some((at, AXES[turns.iter().position(|turn| *turn == words[at])?].into()))
    } else {
        words
            .iter()
            .enumerate()
            .rev()
            .find_map(|(at, word)| Some((at, word.parse::<u32>().ok()?.to_string())))
    }
}

fn member(heading: &Heading<'_>, wanted: Quantity, is_ros: bool) -> Option<Member> {
    let (heading, key) = (parted(heading), heading.key());
    let (at, axis) = axis(&heading.words, wanted)?;
    let stated =
        heading.bracketed.and_then(|text| units::find(text, wanted.dimension()).or(units::find(text, None)));
    let is_total = heading.has("total") || key.contains("includinggravity") || key.contains("withgravity");
    let excused = [("gravity", is_total), ("noise", key.contains("lownoise"))];
    let is_other = |word: &String| listed(OTHER, word) && !excused.contains(&(word.as_str(), true));
    // EuRoC's ground truth calls its biases `b_w` and `b_a`.
    let is_bias = matches!(heading.words.as_slice(), [b, name, ..] if b == "b" && lettered(name).is_some());
    // ROS calls an accelerometer's reading linear acceleration. Phones mean by it that gravity is taken out.
    let is_linear = heading.words.iter().any(|word| word == "lin" || word.starts_with("linear"));
    let is_gravity_free = is_linear && !is_ros && !heading.text.contains("linear_acceleration");
    let measures_other = stated.is_some_and(|unit| Some(unit.dimension) != wanted.dimension());
    if heading.words.iter().any(is_other) || is_bias || is_gravity_free || measures_other {
        return None;
    }
    let said = said(&heading, at)?;
    if said.or(stated.map(|_| wanted)) != Some(wanted) {
        return None;
    }
    let is_lesser = said.is_none() || is_linear || heading.has(LESSER);
    let rank = match (is_lesser, is_total) {
        (true, _) => Rank::Lesser,
        (false, true) => Rank::Total,
        (false, false) => Rank::Plain,
    };
    let mut family = heading.words;
    family.remove(at);
    Some(Member { rank, family, axis })
}

/// The quantity that the words name, if any. `None` if they name two, as `angular_acceleration` does.
fn said(heading: &Heading<'_>, axis_at: usize) -> Option<Option<Quantity>> {
    let words = &heading.words;
    let is_turning = heading.has("ang rot rotation rotational");
    let turning = (is_turning && (heading.has("vel velocity rate speed") || heading.has("acc accel")))
        .then_some(AngularRate);
    let mut names = words.iter().filter_map(|word| named(word)).chain(turning);
    if let Some(first) = names.next() {
        return names.all(|other| other == first).then_some(Some(first));
    }
    if heading.has("rate")
        && (["roll", "pitch", "yaw"].contains(&words[axis_at].as_str())
            || (words.len() == 2 && AXES.contains(&words[axis_at].as_str())))
    {
        return Some(Some(AngularRate));
    }
    // Kalibr's name for it.
    if words[0] == "alpha" && words.len() == 2 {
        return Some(Some(Acceleration));
    }
    Some(lettered(&words[0]).or_else(|| lettered(&words[axis_at.checked_sub(1)?])))
}
