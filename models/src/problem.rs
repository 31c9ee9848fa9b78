//! A mistake in a manifest or an option, with the place where it was made.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::{Deserialize, Deserializer};
use tickwell_bundle::text::suggest;
use toml::Spanned;

use crate::graph::Refusal;

/// Bytes of the manifest, or `None` for what came from an option.
pub(crate) type Span = Option<Range<usize>>;

/// A value, and where it was written.
#[derive(Clone, Debug, Default)]
pub(crate) struct At<T> {
    pub value: T,
    pub span: Span,
}

impl<T> At<T> {
    pub fn option(value: T) -> Self {
        Self { value, span: None }
    }

    /// Another value at the same place.
    pub fn with<U>(&self, value: U) -> At<U> {
        At { value, span: self.span.clone() }
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem { span: self.span.clone(), ..Problem::new(message) }
    }
}

impl<T> From<Spanned<T>> for At<T> {
    fn from(spanned: Spanned<T>) -> Self {
        Self { span: Some(spanned.span()), value: spanned.into_inner() }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for At<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Spanned::deserialize(deserializer).map(Self::from)
    }
}

#[derive(Debug)]
pub(crate) struct Problem {
    pub message: String,
    pub span: Span,
    pub help: Option<String>,
}

impl From<Refusal> for Problem {
    fn from(Refusal(reason): Refusal) -> Self {
        Self::new(reason)
    }
}

/// Puts serde's messages, which speak of Rust's fields, variants and types, in the words of a manifest.
impl From<toml::de::Error> for Problem {
    fn from(error: toml::de::Error) -> Self {
        let (found, expected) = error.message().rsplit_once(", expected ").unwrap_or((error.message(), ""));
        let known = || expected.split('`').skip(1).step_by(2);
        let name = |kind| found.strip_prefix(kind)?.strip_prefix(" `")?.strip_suffix('`');
        let problem = if let Some(key) = name("unknown field") {
            Self::new(format!("unknown key `{key}`")).help(suggest(key, "keys here", known()))
        } else if let Some(choice) = name("unknown variant") {
            let choices: Vec<String> = known().map(|choice| format!("\"{choice}\"")).collect();
            let help = Some(suggest(choice, "choices", known())).filter(|help| help.ends_with('?'));
            Self { help, ..Self::new(format!("this must be one of {}", choices.join(", "))) }
        } else if let Some(key) = name("missing field") {
            Self::new(format!("this table has no `{key}`"))
        } else {
            Self::new(match (found, expected) {
                ("wanted string or table", _) | (_, "a string") => "this must be a name in quotes".into(),
                (_, "") => found.into(),
                (_, "f64" | "f32") => "this must be a number".into(),
                (_, "a boolean") => "this must be true or false".into(),
                (_, "a sequence") => "this must be a list".into(),
                _ if expected == "a map" || expected.starts_with("struct ") => "this must be a table".into(),
                _ => format!("this must be {expected}"),
            })
        };
        Self { span: error.span(), ..problem }
    }
}

impl Problem {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), span: None, help: None }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// The whole message, quoting the line of `manifest` if the problem has one. `label` names the target.
    pub fn render(&self, label: &str, manifest: &str) -> String {
        let Some(span) = self.span.clone().filter(|span| manifest.get(span.clone()).is_some()) else {
            let help = self.help.as_ref().map(|help| format!("\nhelp: {help}")).unwrap_or_default();
            return format!("{label}: {}{help}", self.message);
        };
        let snippet = Snippet::source(manifest).path(label).annotation(AnnotationKind::Primary.span(span));
        let mut group = Level::ERROR.no_name().primary_title(&self.message).element(snippet);
        if let Some(help) = &self.help {
            group = group.element(Level::HELP.message(help));
        }
        Renderer::plain().render(&[group])
    }
}
