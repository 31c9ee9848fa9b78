//! The manifest's `[stage.NAME]` tables. Each kind's keys are the fields of its variant of [`Kind`].

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IntoDeserializer;
use serde::de::value::{MapAccessDeserializer, MapDeserializer};
use toml::de::{DeTable, DeValue};
use toml::{Spanned, Value};

use crate::problem::{At, Problem};
use crate::stages::{Kind, Lists, Stage};

/// Signals that one stage reads.
const MAX_SOURCES: usize = 256;
/// Keys that change how a stage learns or answers, and not what its stored state means.
const TUNING: &str =
    "forgetting ridge rate rest cautious guarded top temperature threshold merge novelty evict pin";
/// The keys that some kind of stage requires.
const EXAMPLES: &str = r#"kind = "window"; from = "SIGNAL"; shape = [4, 3]; axes = [1, 0]; unit = "deg/s"; range = [-1, 1]
per_tick = 0.1; size = 576; length = 5; window = "hann"; hop = 128; by = "SIGNAL"; dt = "SIGNAL"; bands = 80
convention = "librosa", "torchaudio" or "kaldi"; target = "SIGNAL"; capacity = 1024; expr = "2 * x + 1"
channels = "rgb", "bgr" or "grey"; encoding = "grid"; picture = "STAGE"; scores = "SIGNAL"; threshold = 0.5; iou = 0.45
max = 100; k = 5; start = "SIGNAL"; min_cutoff = 1; beta = 0.01"#;
const PICTURE_EXAMPLES: &str = "size = [416, 416]; range = [0, 255], [0, 1] or [-1, 1]";

/// `text` is the manifest's.
pub(super) fn stage(
    name: At<String>,
    written: Spanned<DeValue<'_>>,
    text: &str,
    lists: &Lists,
) -> Result<Stage, Problem> {
    let mut table = in_full(written);
    let written = table.clone();
    let missing = |key: &str| {
        let kind = written.get_ref().get("kind").and_then(|kind| kind.get_ref().as_str());
        let own = if kind == Some("picture") { PICTURE_EXAMPLES } else { "" };
        let mut examples = own.split(';').chain(EXAMPLES.split([';', '\n'])).map(str::trim);
        let example = examples.find(|line| line.split(' ').next() == Some(key));
        let help = example.map(|example| format!("add it, as in {example}"));
        Problem { help, ..name.problem(format!("stage `{}` has no `{key}`", name.value)) }
    };
    let mut take = |key| if let DeValue::Table(keys) = table.get_mut() { keys.remove(key) } else { None };
    let named: At<String> = read(take("kind").ok_or_else(|| missing("kind"))?)?;
    let has_from = !matches!(named.value.as_str(), "constant" | "expr");
    let from = has_from.then(|| take("from").ok_or_else(|| missing("from"))).transpose()?;
    // The stages that learn answer on every tick, and have keys of their own for when they learn.
    let learns = matches!(named.value.as_str(), "adapt" | "recall");
    let when = if learns { None } else { take("when").map(read).transpose()? };
    // serde loses the places of values in an enum that is tagged inside its table, so the tag is put outside.
    let tagged =
        MapAccessDeserializer::new(MapDeserializer::new([(named.value.as_str(), table)].into_iter()));
    let mut kind = Kind::deserialize(tagged).map_err(|error: toml::de::Error| {
        match error.message().strip_prefix("missing field") {
            Some(key) => missing(key.trim_matches([' ', '`'])),
            None => Problem { span: error.span().or(named.span.clone()), ..error.into() },
        }
    })?;
    let mut from = from.map_or(Ok(Vec::new()), |from| sources(from, &named.value))?;
    from.extend(kind.further_sources().cloned());
    let mut keys: BTreeMap<String, Value> = read(written)?;
    if let Kind::Expr(expr) = &mut kind {
        from = expr.read(text, lists)?;
        keys.insert("expr".into(), expr.canonical.as_str().into());
    }
    if let Some(extra) = from.get(MAX_SOURCES).filter(|_| !has_from) {
        return Err(extra.problem(format!("an expression reads at most {MAX_SOURCES} signals")));
    }
    Ok(Stage { settings: settings(keys, &kind), name, from, when, kind })
}

/// A string stands for a table with that `expr`, and a table with an `expr` needs no `kind`.
fn in_full(stage: Spanned<DeValue<'_>>) -> Spanned<DeValue<'_>> {
    let span = stage.span();
    let key = |name: &'static str| Spanned::new(span.clone(), name.into());
    let mut keys = match stage.get_ref() {
        DeValue::Table(keys) => keys.clone(),
        _ => DeTable::from_iter([(key("expr"), stage)]),
    };
    if keys.contains_key("expr") && !keys.contains_key("kind") {
        keys.insert(key("kind"), Spanned::new(span.clone(), DeValue::String("expr".into())));
    }
    Spanned::new(span, DeValue::Table(keys))
}

fn read<'de, T: Deserialize<'de>>(value: Spanned<DeValue<'de>>) -> Result<T, Problem> {
    Ok(T::deserialize(value.into_deserializer())?)
}

fn sources(from: Spanned<DeValue<'_>>, kind: &str) -> Result<Vec<At<String>>, Problem> {
    if !from.get_ref().is_array() {
        return Ok(vec![read(from)?]);
    }
    let names: At<Vec<_>> = read(from)?;
    match (names.value.len(), matches!(kind, "join" | "history")) {
        (1, _) | (2..=MAX_SOURCES, true) => Ok(names.value),
        (_, true) => Err(names.problem(format!("a \"{kind}\" stage reads 1 to {MAX_SOURCES} signals"))),
        (_, false) => Err(names.problem(format!("a \"{kind}\" stage reads one signal"))),
    }
}

/// Each key and its value, as the app's identity takes them.
fn settings(keys: BTreeMap<String, Value>, kind: &Kind) -> Vec<Vec<u8>> {
    let is_tuning = |key: &str| match kind {
        Kind::Adapt(_) | Kind::Recall(_) => TUNING.split(' ').any(|k| k == key),
        Kind::Constant(_) => key == "value",
        _ => false,
    };
    let counted = keys.into_iter().filter(|(key, _)| !is_tuning(key));
    counted.flat_map(|(key, value)| [key.into(), canonical(&value)]).collect()
}

/// Bytes that are the same however the value is spelled. Identities hash them, so they are fixed for good.
fn canonical(value: &Value) -> Vec<u8> {
    let number = |number: f64| [b"n", &number.to_le_bytes()[..]].concat();
    match value {
        Value::Array(items) => {
            [b"[".to_vec(), items.iter().flat_map(canonical).collect(), b"]".into()].concat()
        }
        Value::String(text) => [b"s", &(text.len() as u64).to_le_bytes()[..], text.as_bytes()].concat(),
        Value::Integer(value) => number(*value as f64),
        Value::Float(value) => number(*value),
        Value::Boolean(value) => number((*value).into()),
        Value::Table(_) | Value::Datetime(_) => value.to_string().into(),
    }
}
