//! A device's own keys, read as typed values.
//!
//! A flag gives every value as text, so text is taken wherever it spells the value. `+` joins a list in it.

use std::ops::RangeInclusive;
use std::str::FromStr;

use serde_json::Value;
use tickwell_bundle::devices::{Blame, Device};
use tickwell_bundle::text::{duration_ns, duration_text, quoted};

#[derive(Clone, Copy)]
pub(super) struct Keys<'a>(pub(super) &'a Device);

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

pub(super) fn finite(text: &str) -> Option<f32> {
    text.parse().ok().filter(|number: &f32| number.is_finite())
}

/// What `read` gives for `key`, which must be there.
pub(super) fn needed<T>(key: &str, read: impl FnOnce(&str) -> Result<Option<T>, Blame>) -> Result<T, Blame> {
    read(key)?.ok_or_else(|| Blame::new(key, format!("it needs a `{key}`")))
}

impl Keys<'_> {
    pub(super) fn has(self, key: &str) -> bool {
        self.0.keys.contains_key(key)
    }

    fn read<T>(
        self,
        key: &str,
        what: &str,
        read: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<Option<T>, Blame> {
        let wrong = || Blame::new(key, format!("`{key}` must be {what}"));
        self.0.keys.get(key).map(|value| read(value).ok_or_else(wrong)).transpose()
    }

    /// One value, which must be `what`.
    pub(super) fn one<T>(
        self,
        key: &str,
        what: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, Blame> {
        self.read(key, what, |value| parse(&scalar(value)?))
    }

    /// A list, or a value that stands for a list of one.
    pub(super) fn list<T, L: TryFrom<Vec<T>>>(
        self,
        key: &str,
        what: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<L>, Blame> {
        self.read(key, what, |value| {
            let items: Option<Vec<T>> = match value {
                Value::Array(items) => items.iter().map(|item| parse(&scalar(item)?)).collect(),
                _ => scalar(value)?.split('+').map(&parse).collect(),
            };
            items?.try_into().ok()
        })
    }

    pub(super) fn parsed<T: FromStr>(self, key: &str, what: &str) -> Result<Option<T>, Blame> {
        self.one(key, what, |text| text.parse().ok())
    }

    pub(super) fn text(self, key: &str) -> Result<Option<String>, Blame> {
        self.read(key, "a name in quotes", |value| scalar(value).filter(|_| value.is_string()))
    }

    pub(super) fn path(self) -> Result<String, Blame> {
        needed("path", |key| self.text(key))
    }

    pub(super) fn integer(self, key: &str, allowed: RangeInclusive<u32>) -> Result<Option<u32>, Blame> {
        self.one(key, &format!("a whole number from {} to {}", allowed.start(), allowed.end()), |text| {
            let (digits, radix) = text.strip_prefix("0x").map_or((text, 10), |digits| (digits, 16));
            u32::from_str_radix(digits, radix).ok().filter(|number| allowed.contains(number))
        })
    }

    pub(super) fn duration_ns(self, key: &str, allowed: RangeInclusive<u64>) -> Result<Option<u64>, Blame> {
        let [least, most] = [*allowed.start(), *allowed.end()].map(duration_text);
        let what = format!("a duration from {least} to {most}, such as \"20ms\"");
        self.one(key, &what, |text| duration_ns(text).ok().filter(|ns| allowed.contains(ns)))
    }

    pub(super) fn choice<T: Copy>(self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>, Blame> {
        let what = format!("one of {}", quoted(choices.iter().map(|(name, _)| *name)));
        self.one(key, &what, |text| choices.iter().find(|(name, _)| *name == text).map(|(_, value)| *value))
    }

    /// Refuses keys that other settings leave without effect.
    pub(super) fn without(self, keys: &[&str], only_for: &str) -> Result<(), Blame> {
        let stray = keys.iter().find(|key| self.has(key));
        stray.map_or(Ok(()), |key| Err(Blame::new(key, format!("`{key}` is only for {only_for}"))))
    }
}
