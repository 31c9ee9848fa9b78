//! The manifest's `[stage.NAME]` tables. What depends on a signal's shape is checked when it is lowered.

use std::ops::RangeInclusive;

use tickwell_bundle::text::suggest;

use super::learning;
use super::table::{Item, Table, optional};
use super::tensors::{self, SAMPLE_RATE_HZ};
use crate::constant::Constant;
use crate::graph::MAX_ELEMENTS;
use crate::problem::{At, Problem};
use crate::stages::{
    Convention, Framing, History, Kind, Layout, Log, LogMel, Pick, Scale, Stage, Taper, Window,
};

type Result<T> = std::result::Result<T, Problem>;
type Reader = fn(&mut Keys<'_>) -> Result<Kind>;

/// Signals that one stage reads.
const MAX_SOURCES: usize = 256;
const INDEX: RangeInclusive<u64> = 0..=MAX_ELEMENTS as u64;
const WINDOW: RangeInclusive<u64> = 1..=1 << 20;
const HISTORY: RangeInclusive<u64> = 1..=1 << 16;
const FRAME: RangeInclusive<u64> = 2..=1 << 16;
const BANDS: RangeInclusive<u64> = 1..=1024;

const KINDS: [(&str, Reader); 22] = [
    ("select", select),
    ("join", join),
    ("reshape", reshape),
    ("transpose", transpose),
    ("scale", scale),
    ("convert", convert),
    ("clamp", clamp),
    ("wrap", wrap),
    ("rate_limit", rate_limit),
    ("previous", previous),
    ("window", window),
    ("history", history),
    ("stft", stft),
    ("istft", istft),
    ("ifft", ifft),
    ("overlap_add", overlap_add),
    ("magnitude", magnitude),
    ("mask", mask),
    ("log_mel", log_mel),
    ("rotation", rotation),
    ("adapt", learning::adapt),
    ("recall", learning::recall),
];
const FILLS: [(&str, bool); 2] = [("first", true), ("zero", false)];
const TAPERS: [(&str, Taper); 5] = [
    ("hann", Taper::Hann),
    ("sqrt_hann", Taper::SqrtHann),
    ("hamming", Taper::Hamming),
    ("povey", Taper::Povey),
    ("rectangular", Taper::Rectangular),
];

/// The keys of one stage that belong to its kind.
pub(super) struct Keys<'a> {
    pub stage: &'a At<String>,
    items: Vec<Item<'a>>,
    pub from: Vec<At<String>>,
}

impl<'a> Keys<'a> {
    pub fn take<const N: usize>(&mut self, keys: [&str; N]) -> Result<[Option<Item<'a>>; N]> {
        Table(std::mem::take(&mut self.items)).keys(keys)
    }

    /// `example` is the key with a value.
    pub fn required(&self, item: Option<Item<'a>>, example: &str) -> Result<Item<'a>> {
        item.ok_or_else(|| {
            let key = example.split(' ').next().unwrap_or_default();
            let problem = self.stage.problem(format!("stage `{}` has no `{key}`", self.stage.value));
            problem.help(format!("add it, as in {example}"))
        })
    }

    fn remove(&mut self, key: &str, example: &str) -> Result<Item<'a>> {
        let item = self.items.iter().position(|item| item.key.value == key).map(|at| self.items.remove(at));
        self.required(item, &format!("{key} = {example}"))
    }
}

pub(super) fn stage(table: &Item<'_>) -> Result<Stage> {
    let items = table.table()?.0;
    let is_learner =
        |item: &Item<'_>| item.key.value == "kind" && matches!(item.text(), Ok("adapt" | "recall"));
    let tuning = if items.iter().any(is_learner) { &learning::TUNING[..] } else { &[] };
    let mut sorted: Vec<&Item<'_>> =
        items.iter().filter(|item| !tuning.contains(&&*item.key.value)).collect();
    sorted.sort_by_key(|item| &item.key.value);
    let settings = sorted.iter().flat_map(|item| [item.key.value.clone().into(), item.canonical()]).collect();
    let mut keys = Keys { stage: &table.key, items, from: Vec::new() };
    let named = keys.remove("kind", "\"window\"")?;
    let name = named.text()?;
    let Some((_, read)) = KINDS.iter().find(|(known, _)| *known == name) else {
        let help = suggest(name, "kinds", KINDS.map(|(known, _)| known));
        return Err(named.problem(format!("there is no stage of kind `{name}`")).help(help));
    };
    let from = keys.remove("from", "\"SIGNAL\"")?;
    let names = from.list().unwrap_or_else(|| vec![from.clone()]);
    let most = if matches!(name, "join" | "history") { MAX_SOURCES } else { 1 };
    if !(1..=most).contains(&names.len()) {
        let wanted = if most == 1 { "one signal".into() } else { format!("1 to {most} signals") };
        return Err(from.problem(format!("a \"{name}\" stage reads {wanted}")));
    }
    keys.from = names.iter().map(Item::name).collect::<Result<_>>()?;
    let kind = read(&mut keys)?;
    Ok(Stage { name: table.key.clone(), from: keys.from, kind, settings })
}

fn count(item: &Item<'_>, allowed: RangeInclusive<u64>) -> Result<At<usize>> {
    Ok(item.at(item.integer(allowed)?))
}

fn indices(item: &Item<'_>) -> Result<Vec<usize>> {
    let list = item.list().filter(|list| !list.is_empty());
    let list = list.ok_or_else(|| item.expected("a list of whole numbers, counting from 0"))?;
    list.iter().map(|index| index.integer(INDEX)).collect()
}

/// Values that all pass `test` as 32-bit floats.
fn values(item: &Item<'_>, wanted: &str, test: fn(f32) -> bool) -> Result<At<Constant>> {
    let constant = item.constant()?;
    match constant.values.iter().all(|&value| test(value as f32)) {
        true => Ok(item.at(constant)),
        false => Err(item.expected(wanted)),
    }
}

pub(super) fn number(item: &Item<'_>, allowed: RangeInclusive<f64>) -> Result<f64> {
    let wanted = || item.expected(&format!("a number from {} to {}", allowed.start(), allowed.end()));
    Some(item.number()?).filter(|value| allowed.contains(value)).ok_or_else(wanted)
}

fn select(keys: &mut Keys<'_>) -> Result<Kind> {
    let [slice, listed, axis] = keys.take(["slice", "indices", "axis"])?;
    let pick = match (slice, listed) {
        (Some(_), Some(listed)) => return Err(listed.key.problem("give `slice` or `indices`, not both")),
        (None, Some(listed)) => listed.at(Pick::Indices(indices(&listed)?)),
        (slice, None) => {
            let slice = keys.required(slice, "slice = [0, 3], or give indices = [2, 0]")?;
            match indices(&slice)?[..] {
                [start, end] if start < end => slice.at(Pick::Slice(start..end)),
                _ => return Err(slice.expected("[start, end], with the end after the start")),
            }
        }
    };
    Ok(Kind::Select { axis: optional(&axis, |axis| count(axis, INDEX))?, pick })
}

fn join(keys: &mut Keys<'_>) -> Result<Kind> {
    let [axis] = keys.take(["axis"])?;
    Ok(Kind::Join { axis: optional(&axis, |axis| count(axis, INDEX))? })
}

fn reshape(keys: &mut Keys<'_>) -> Result<Kind> {
    let [shape] = keys.take(["shape"])?;
    let shape = keys.required(shape, "shape = [4, 3]")?;
    Ok(Kind::Reshape(shape.at(shape.dimensions()?)))
}

fn transpose(keys: &mut Keys<'_>) -> Result<Kind> {
    let [axes] = keys.take(["axes"])?;
    let axes = keys.required(axes, "axes = [1, 0]")?;
    Ok(Kind::Transpose(axes.at(indices(&axes)?)))
}

fn scale(keys: &mut Keys<'_>) -> Result<Kind> {
    let steps = keys.take(["subtract", "divide", "multiply", "add"])?;
    keys.required(
        steps.iter().flatten().next().cloned(),
        "multiply = 0.5, or give `subtract`, `divide` or `add`",
    )?;
    let [subtract, divide, multiply, add] = steps;
    let finite = |item| optional(item, |item| values(item, "finite", f32::is_finite));
    Ok(Kind::Scale(Box::new(Scale {
        subtract: finite(&subtract)?,
        divide: optional(&divide, |item| values(item, "finite, and not zero", f32::is_normal))?,
        multiply: finite(&multiply)?,
        add: finite(&add)?,
    })))
}

fn convert(keys: &mut Keys<'_>) -> Result<Kind> {
    let [unit, from] = keys.take(["unit", "from_unit"])?;
    let to = keys.required(unit, "unit = \"deg/s\"")?;
    // `g` and `mg` are also spellings of gauss.
    let dimension = tensors::unit(&to, None)?.dimension;
    let from =
        optional(&from, |from| tensors::unit(from, Some(dimension)).or_else(|_| tensors::unit(from, None)))?;
    Ok(Kind::Convert { from, to: to.name()? })
}

fn clamp(keys: &mut Keys<'_>) -> Result<Kind> {
    let [range] = keys.take(["range"])?;
    Ok(Kind::Clamp(tensors::range(&keys.required(range, "range = [-1, 1]")?)?))
}

fn wrap(keys: &mut Keys<'_>) -> Result<Kind> {
    let [range] = keys.take(["range"])?;
    let range = keys.required(range, "range = [-180, 180]")?;
    let ends = range.list().unwrap_or_default();
    match ends.iter().map(|end| Ok(end.number()? as f32)).collect::<Result<Vec<_>>>()?[..] {
        [low, high] if low < high && (high - low).is_normal() => Ok(Kind::Wrap { low, high }),
        _ => Err(range.expected("[low, high], two finite numbers that rise")),
    }
}

fn rate_limit(keys: &mut Keys<'_>) -> Result<Kind> {
    let [per_tick, fill] = keys.take(["per_tick", "fill"])?;
    Ok(Kind::RateLimit {
        per_tick: values(&keys.required(per_tick, "per_tick = 0.1")?, "above zero", |step| step > 0.0)?,
        from_first: optional(&fill, |fill| fill.choice(&FILLS))?.unwrap_or(false),
    })
}

fn previous(keys: &mut Keys<'_>) -> Result<Kind> {
    let [shape] = keys.take(["shape"])?;
    Ok(Kind::Previous { shape: optional(&shape, |shape| Ok(shape.at(shape.dimensions()?)))? })
}

fn window(keys: &mut Keys<'_>) -> Result<Kind> {
    let [size] = keys.take(["size"])?;
    Ok(Kind::Window { size: count(&keys.required(size, "size = 576")?, WINDOW)? })
}

fn history(keys: &mut Keys<'_>) -> Result<Kind> {
    let [length, layout, order, fill] = keys.take(["length", "layout", "order", "fill"])?;
    // Either layout has the same size, so a wrong guess would pass unnoticed.
    let layout = match layout {
        None if keys.from.len() == 1 => Layout::Frame,
        layout => keys
            .required(layout, "layout = \"term\" (signal by signal) or \"frame\" (tick by tick)")?
            .choice(&[("term", Layout::Term), ("frame", Layout::Frame)])?,
    };
    let orders = [("oldest_first", false), ("newest_first", true)];
    Ok(Kind::History(History {
        length: keys.required(length, "length = 5")?.integer(HISTORY)?,
        layout,
        newest_first: optional(&order, |order| order.choice(&orders))?.unwrap_or(false),
        from_first: optional(&fill, |fill| fill.choice(&FILLS))?.unwrap_or(true),
    }))
}

/// Without a `convention`, the window must be named.
fn framing<'a>(
    keys: &Keys<'a>,
    items: [Option<Item<'a>>; 4],
    convention: Option<Convention>,
) -> Result<Framing> {
    let ([size, fft_size, window, symmetric], is_kaldi) = (items, convention == Some(Convention::Kaldi));
    let size = count(&keys.required(size, "size = 512")?, FRAME)?;
    let taper = match window {
        None if is_kaldi => Taper::Povey,
        None if convention.is_some() => Taper::Hann,
        window => keys.required(window, "window = \"hann\"")?.choice(&TAPERS)?,
    };
    let fft_size = optional(&fft_size, |item| item.integer(size.value as u64..=*FRAME.end()))?;
    Ok(Framing {
        fft_size: fft_size.unwrap_or(if is_kaldi { size.value.next_power_of_two() } else { size.value }),
        window: Window { taper, symmetric: optional(&symmetric, Item::flag)?.unwrap_or(is_kaldi) },
        size,
    })
}

fn stft(keys: &mut Keys<'_>) -> Result<Kind> {
    let frame = keys.take(["size", "fft_size", "window", "symmetric"])?;
    Ok(Kind::Stft(framing(keys, frame, None)?))
}

fn hop<'a>(keys: &Keys<'a>, hop: Option<Item<'a>>) -> Result<At<usize>> {
    count(&keys.required(hop, "hop = 128")?, 1..=*FRAME.end())
}

fn istft(keys: &mut Keys<'_>) -> Result<Kind> {
    let [step, frame @ ..] = keys.take(["hop", "size", "fft_size", "window", "symmetric"])?;
    Ok(Kind::Istft { framing: framing(keys, frame, None)?, hop: hop(keys, step)? })
}

fn ifft(keys: &mut Keys<'_>) -> Result<Kind> {
    let [size] = keys.take(["size"])?;
    Ok(Kind::Ifft { size: optional(&size, |size| count(size, FRAME))? })
}

fn overlap_add(keys: &mut Keys<'_>) -> Result<Kind> {
    let [step] = keys.take(["hop"])?;
    Ok(Kind::OverlapAdd { hop: hop(keys, step)? })
}

fn magnitude(keys: &mut Keys<'_>) -> Result<Kind> {
    let [power] = keys.take(["power"])?;
    Ok(Kind::Magnitude { power: optional(&power, |power| number(power, 0.01..=4.0))?.unwrap_or(1.0) as f32 })
}

fn mask(keys: &mut Keys<'_>) -> Result<Kind> {
    let [by] = keys.take(["by"])?;
    let by = keys.required(by, "by = \"SIGNAL\"")?.name()?;
    keys.from.push(by);
    Ok(Kind::Mask)
}

fn rotation(keys: &mut Keys<'_>) -> Result<Kind> {
    let [dt] = keys.take(["dt"])?;
    let dt = keys.required(dt, "dt = \"SIGNAL\"")?.name()?;
    keys.from.push(dt);
    Ok(Kind::Rotation)
}

fn log_mel(keys: &mut Keys<'_>) -> Result<Kind> {
    #[rustfmt::skip]
    let [convention, bands, rate, low, high, preemphasis, offset, floor, log, frame @ ..] = keys.take([
        "convention", "bands", "sample_rate_hz", "low_hz", "high_hz", "preemphasis", "offset", "floor", "log",
        "size", "fft_size", "window", "symmetric",
    ])?;
    let conventions = [
        ("librosa", Convention::Librosa),
        ("torchaudio", Convention::Torchaudio),
        ("kaldi", Convention::Kaldi),
    ];
    let example = "convention = \"librosa\", \"torchaudio\" or \"kaldi\"";
    let convention = keys.required(convention, example)?.choice(&conventions)?;
    let is_kaldi = convention == Convention::Kaldi;
    if let Some(item) = preemphasis.as_ref().filter(|_| !is_kaldi) {
        return Err(item
            .key
            .problem("only the \"kaldi\" convention has pre-emphasis")
            .help("remove this key"));
    }
    let hz = |item| optional(item, |item| number(item, 0.0..=*SAMPLE_RATE_HZ.end() as f64));
    let small = |item| optional(item, |item| Ok(number(item, 0.0..=1e9)? as f32));
    let logs = [("ln", Log::Natural), ("log10", Log::Ten), ("db", Log::Decibels), ("none", Log::None)];
    Ok(Kind::LogMel(Box::new(LogMel {
        convention,
        framing: framing(keys, frame, Some(convention))?,
        bands: keys.required(bands, "bands = 80")?.integer(BANDS)?,
        sample_rate_hz: optional(&rate, |rate| rate.integer(SAMPLE_RATE_HZ))?,
        low_hz: hz(&low)?.unwrap_or(if is_kaldi { 20.0 } else { 0.0 }),
        high_hz: hz(&high)?,
        preemphasis: optional(&preemphasis, |item| number(item, 0.0..=1.0))?.unwrap_or(0.97) as f32,
        offset: small(&offset)?.unwrap_or(0.0),
        floor: small(&floor)?.unwrap_or(if is_kaldi { f32::EPSILON } else { 1e-10 }),
        log: optional(&log, |log| log.choice(&logs))?.unwrap_or(Log::Natural),
    })))
}
