//! The links and headings of Markdown and HTML.

use pulldown_cmark::{Event, LinkType, Options, Parser, Tag};

use super::builder::Builder;
use super::types::Role;
use crate::text::offset_in;

pub(super) fn markdown(text: &str, builder: &mut Builder) {
    for (event, range) in Parser::new_ext(text, Options::ENABLE_WIKILINKS).into_offset_iter() {
        match event {
            Event::Start(Tag::Heading { .. }) => builder.breaks.push(range.start),
            Event::Start(Tag::Link { link_type, dest_url, .. }) if link_type != LinkType::Email => {
                builder.url(range.start, Role::Link, &dest_url);
            }
            Event::Start(Tag::Image { dest_url, .. }) => builder.url(range.start, Role::Include, &dest_url),
            Event::Start(Tag::HtmlBlock) | Event::InlineHtml(_) => {
                html(&text[range.clone()], range.start, builder)
            }
            _ => {}
        }
    }
}

/// `text` starts at `base` in its file.
pub(super) fn html(text: &str, base: usize, builder: &mut Builder) {
    let mut rest = text;
    while let Some(open) = rest.find('<') {
        let offset = base + offset_in(text, rest) + open;
        rest = &rest[open + 1..];
        if rest.starts_with("!--") {
            rest = rest.split_once("-->").map_or(&rest[rest.len()..], |parts| parts.1);
        } else if rest.starts_with(|c: char| c.is_ascii_alphabetic()) {
            let tag =
                take_until(&mut rest, |c| c.is_whitespace() || c == '>' || c == '/').to_ascii_lowercase();
            while let Some((name, value)) = attribute(&mut rest) {
                if name.eq_ignore_ascii_case("href") || name.eq_ignore_ascii_case("src") {
                    let role = if matches!(&*tag, "a" | "area") { Role::Link } else { Role::Include };
                    builder.url(offset, role, &value.replace("&amp;", "&"));
                }
            }
            match tag.as_bytes() {
                [b'h', b'1'..=b'6'] => builder.breaks.push(offset),
                b"script" | b"style" => {
                    let closes = |&at: &usize| {
                        rest.get(at + 2..at + 2 + tag.len())
                            .is_some_and(|name| name.eq_ignore_ascii_case(&tag))
                    };
                    rest = &rest
                        [rest.match_indices("</").map(|found| found.0).find(closes).unwrap_or(rest.len())..];
                }
                _ => {}
            }
        }
    }
}

fn take_until<'a>(rest: &mut &'a str, ends: impl Fn(char) -> bool) -> &'a str {
    let taken;
    (taken, *rest) = rest.split_at(rest.find(ends).unwrap_or(rest.len()));
    taken
}

/// The next name and value in a tag.
fn attribute<'a>(rest: &mut &'a str) -> Option<(&'a str, &'a str)> {
    take_until(rest, |c| !c.is_whitespace() && c != '/');
    if rest.is_empty() || rest.starts_with('>') {
        return None;
    }
    let name = take_until(rest, |c| c.is_whitespace() || matches!(c, '=' | '>' | '/'));
    let Some(value) = rest.trim_start().strip_prefix('=') else { return Some((name, "")) };
    *rest = value.trim_start();
    let Some(quote) = rest.chars().next().filter(|c| matches!(c, '"' | '\'')) else {
        return Some((name, take_until(rest, |c| c.is_whitespace() || c == '>')));
    };
    *rest = &rest[1..];
    let value = take_until(rest, |c| c == quote);
    *rest = &rest[rest.len().min(1)..];
    Some((name, value))
}
