//! Typed access to parsed TOML, where every failure carries the place of the value at fault.

use std::ops::RangeInclusive;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use tickwell_bundle::text;
use tickwell_bundle::text::suggest;

use crate::constant::Constant;
use crate::problem::{At, Problem};

/// One key and its value.
#[derive(Clone)]
pub(super) struct Item<'a> {
    pub key: At<String>,
    value: &'a Spanned<DeValue<'a>>,
}

/// A table's items, in the order of the file.
pub(super) struct Table<'a>(pub Vec<Item<'a>>);

impl<'a> Table<'a> {
    pub fn new(table: &'a DeTable<'a>) -> Self {
        let item = |(key, value): (&Spanned<toml::de::DeString<'_>>, _)| Item {
            key: At { value: key.get_ref().to_string(), span: Some(key.span()) },
            value,
        };
        let mut items: Vec<Item<'a>> = table.iter().map(item).collect();
        items.sort_by_key(|item| item.key.span.as_ref().map(|span| span.start));
        Self(items)
    }

    /// The items under exactly these keys. Any other key is an error.
    pub fn keys<const N: usize>(self, keys: [&str; N]) -> Result<[Option<Item<'a>>; N], Problem> {
        let mut found = [const { None }; N];
        for item in self.0 {
            let name = &item.key.value;
            let Some(index) = keys.iter().position(|key| key == name) else {
                return Err(item.key.problem(format!("unknown key `{name}`")).help(suggest(
                    name,
                    "keys here",
                    keys,
                )));
            };
            found[index] = Some(item);
        }
        Ok(found)
    }
}

/// Reads an item if it is there.
pub(super) fn optional<'a, T>(
    item: &Option<Item<'a>>,
    read: impl FnOnce(&Item<'a>) -> Result<T, Problem>,
) -> Result<Option<T>, Problem> {
    item.as_ref().map(read).transpose()
}

impl<'a> Item<'a> {
    pub fn at<T>(&self, value: T) -> At<T> {
        At { value, span: Some(self.value.span()) }
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        self.at(()).problem(message)
    }

    pub fn expected(&self, what: &str) -> Problem {
        self.problem(format!("`{}` must be {what}", self.key.value))
    }

    pub fn table(&self) -> Result<Table<'a>, Problem> {
        match self.value.get_ref() {
            DeValue::Table(table) => Ok(Table::new(table)),
            _ => Err(self.expected("a table")),
        }
    }

    pub fn list(&self) -> Option<Vec<Self>> {
        let DeValue::Array(items) = self.value.get_ref() else { return None };
        Some(items.iter().map(|value| Self { key: self.key.clone(), value }).collect())
    }

    pub fn text(&self) -> Result<&'a str, Problem> {
        match self.value.get_ref() {
            DeValue::String(text) if !text.is_empty() => Ok(text),
            _ => Err(self.expected("a name in quotes")),
        }
    }

    /// A name, with its place.
    pub fn name(&self) -> Result<At<String>, Problem> {
        Ok(self.at(self.text()?.into()))
    }

    pub fn flag(&self) -> Result<bool, Problem> {
        self.value.get_ref().as_bool().ok_or_else(|| self.expected("true or false"))
    }

    pub fn dimensions(&self) -> Result<Vec<usize>, Problem> {
        let sizes = self.list().ok_or_else(|| self.expected("a list of sizes, such as [1, 1, 7]"))?;
        sizes.iter().map(|size| size.integer(1..=u32::MAX.into())).collect()
    }

    /// Bytes that are the same however the value is spelled. Identities hash them, so they are fixed for good.
    pub fn canonical(&self) -> Vec<u8> {
        match (self.list(), self.text(), self.constant()) {
            (Some(items), ..) => {
                [b"[".to_vec(), items.iter().flat_map(Self::canonical).collect(), b"]".into()].concat()
            }
            (_, Ok(text), _) => [b"s", &(text.len() as u64).to_le_bytes()[..], text.as_bytes()].concat(),
            (.., Ok(number)) => [b"n", &number.values[0].to_le_bytes()[..]].concat(),
            _ => Vec::new(),
        }
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, Problem> {
        let text = self.text().unwrap_or_default();
        let found = choices.iter().find(|(name, _)| *name == text).map(|(_, value)| *value);
        let names: Vec<String> = choices.iter().map(|(name, _)| format!("\"{name}\"")).collect();
        found.ok_or_else(|| self.expected(&format!("one of {}", names.join(", "))))
    }

    fn as_integer(&self) -> Option<i64> {
        let DeValue::Integer(integer) = self.value.get_ref() else { return None };
        i64::from_str_radix(integer.as_str(), integer.radix()).ok()
    }

    pub fn integer<T: TryFrom<u64>>(&self, allowed: RangeInclusive<u64>) -> Result<T, Problem> {
        let value = self.as_integer().and_then(|value| u64::try_from(value).ok());
        let value = value.filter(|value| allowed.contains(value)).and_then(|value| T::try_from(value).ok());
        value.ok_or_else(|| {
            self.expected(&format!("a whole number from {} to {}", allowed.start(), allowed.end()))
        })
    }

    /// May be infinite, but not NaN.
    pub fn number(&self) -> Result<f64, Problem> {
        let value = match self.value.get_ref() {
            DeValue::Float(float) => float.as_str().parse().ok(),
            _ => self.as_integer().map(|value| value as f64),
        };
        value.filter(|value: &f64| !value.is_nan()).ok_or_else(|| self.expected("a number"))
    }

    pub fn duration_ns(&self, allowed: RangeInclusive<u64>) -> Result<u64, Problem> {
        let value = text::duration_ns(self.text().unwrap_or_default());
        let value = value.map_err(|help| self.expected("a duration").help(help))?;
        self.within(value, allowed, text::duration_text)
    }

    pub fn size_bytes(&self, allowed: RangeInclusive<u64>) -> Result<u64, Problem> {
        let value = match self.as_integer() {
            Some(bytes) => Ok(u64::try_from(bytes).unwrap_or(0)),
            None => text::size_bytes(self.text().unwrap_or_default()),
        };
        self.within(value.map_err(|help| self.expected("a size").help(help))?, allowed, text::size_text)
    }

    fn within(
        &self,
        value: u64,
        allowed: RangeInclusive<u64>,
        text: fn(u64) -> String,
    ) -> Result<u64, Problem> {
        match allowed.contains(&value) {
            true => Ok(value),
            false => {
                Err(self.expected(&format!("from {} to {}", text(*allowed.start()), text(*allowed.end()))))
            }
        }
    }

    pub fn constant(&self) -> Result<Constant, Problem> {
        let wrong = || self.expected("a number, true, false, or a rectangular list of them");
        match (self.value.get_ref(), self.list()) {
            (DeValue::Boolean(value), _) => Ok(f64::from(*value).into()),
            (_, Some(items)) => {
                Constant::stack(items.iter().map(Self::constant).collect::<Result<_, _>>()?).ok_or_else(wrong)
            }
            _ => self.number().map(Constant::from).map_err(|_| wrong()),
        }
    }
}
