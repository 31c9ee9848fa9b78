//! A mistake in a manifest or an option, with the place where it was made.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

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

/// Help for a name that is not among `known`: the nearest one if any is near, and otherwise the list.
pub fn suggest<'a>(name: &str, kind: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let distance = |other: &str| strsim::osa_distance(&name.to_lowercase(), &other.to_lowercase());
    let is_near = |other: &&str| distance(other) <= name.len().max(other.len()) / 3;
    match known.iter().copied().filter(is_near).min_by_key(|other| distance(other)) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None if known.is_empty() => format!("there are no {kind}"),
        None => format!("the {kind} are {}", quoted(known)),
    }
}

/// Names for a message, cut short if there are many.
pub fn quoted<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 24;
    let mut names = names.into_iter();
    let shown: Vec<String> = names.by_ref().take(SHOWN).map(|name| format!("`{name}`")).collect();
    match names.count() {
        0 => shown.join(", "),
        rest => format!("{} and {rest} more", shown.join(", ")),
    }
}
