//! The types of ROS messages, from their definitions in `.msg` form or in IDL.

use std::collections::HashMap;

/// How deep messages may nest.
const DEPTH: usize = 16;
/// How many fields a message may have, those of nested ones included.
const FIELDS: usize = 4096;
/// The usual types, which need no definition. Older bags in SQLite carry none.
const STANDARD: &str = include_str!("standard.msg");

/// What a field holds. A number has its width in bytes.
#[allow(missing_docs)]
pub enum Kind {
    Bool,
    Float(usize),
    Signed(usize),
    Unsigned(usize),
    Text,
    Message(Vec<Field>),
}

/// How many values a field has.
#[derive(Clone, Copy, PartialEq)]
pub enum Count {
    /// It is no list.
    One,
    /// Always this many.
    Fixed(usize),
    /// As many as each message says, up to this.
    Listed(usize),
}

/// A field of a message.
pub struct Field {
    /// Without the path to it.
    pub name: String,
    /// The type of each value.
    pub kind: Kind,
    /// How many it has.
    pub count: Count,
    /// Its default as the definition spells it, or nothing.
    pub default: String,
    /// Bytes and an array's `layout` hold no samples.
    pub is_kept: bool,
}

/// Each type's fields, as a type in `.msg` spelling, a name and a default, by `package/Type`.
type Types = HashMap<String, Vec<[String; 3]>>;

/// A type's name as `package/Type`.
pub fn canonical(name: &str) -> String {
    name.trim().replace("::", "/").replace("/msg/", "/")
}

fn short(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

/// `text` has the fields of the type `name`, and then sections for the types that it uses.
fn add_msg(types: &mut Types, name: &str, text: &str) {
    for section in text.split("\n===").filter(|section| !section.trim().is_empty()) {
        let titled = section.trim_start_matches('=').trim_start().strip_prefix("MSG:");
        let (name, body) = titled.map_or((name, section), |rest| rest.split_once('\n').unwrap_or((rest, "")));
        let field = |line: &str| {
            let mut words = line.split('#').next()?.split_whitespace();
            let (kind, name) = (words.next()?, words.next()?);
            let default = words.collect::<Vec<_>>().join(" ");
            (!name.contains('=') && !default.starts_with('=')).then(|| [kind.into(), name.into(), default])
        };
        types.insert(canonical(name), body.lines().filter_map(field).collect());
    }
}

/// IDL without its comments, directives, strings and annotations.
fn plain_idl(text: &str) -> String {
    let (mut plain, mut rest) = (String::new(), text);
    while let Some(at) = rest.find(['/', '#', '=', '"', '@', '(', ')']) {
        let (before, from) = rest.split_at(at);
        let past = |end: &str| from[1..].split_once(end).map_or("", |parts| parts.1);
        plain += before;
        rest = match from.as_bytes() {
            [b'/', b'*', ..] => past("*/"),
            [b'/', b'/', ..] | [b'#', ..] | [b'=', b'=', ..] => past("\n"),
            [b'"', ..] => {
                let is_end = |&(at, _): &(usize, _)| at > 0 && !from[..at].ends_with('\\');
                from.match_indices('"').find(is_end).map_or("", |(at, _)| &from[at + 1..])
            }
            [b'@', ..] => from[1..].trim_start_matches(|c: char| c.is_alphanumeric() || c == '_'),
            _ => {
                plain += &from[..1];
                &from[1..]
            }
        };
    }
    let unbracketed =
        (plain + rest).split('(').map(|it| it.rsplit(')').next().unwrap_or(it)).collect::<String>();
    unbracketed.lines().filter(|line| !line.starts_with("IDL:")).collect::<Vec<_>>().join(" ")
}

/// Takes structs and typedefs. A type that is anything else stays undefined.
fn add_idl(types: &mut Types, text: &str) {
    let (mut scopes, mut aliases) = (Vec::<&str>::new(), HashMap::<&str, String>::new());
    let plain = plain_idl(text);
    for statement in plain.split_inclusive(['{', '}', ';']) {
        let body = statement.trim_end_matches(['{', '}', ';']).trim();
        let (lead, rest) = body.split_once(' ').unwrap_or((body, ""));
        if statement.ends_with('{') {
            scopes.push(rest.trim());
        } else if statement.ends_with('}') {
            scopes.pop();
        } else if !["", "const"].contains(&lead) {
            let body = if lead == "typedef" { rest } else { body };
            let (body, size) = body.split_at(body.find('[').unwrap_or(body.len()));
            let (kind, name) = body.trim().split_at(body.trim().rfind([' ', '>']).map_or(0, |at| at + 1));
            let listed = kind.trim().strip_prefix("sequence").and_then(|it| it.split([',', '<', '>']).nth(1));
            let base = listed.unwrap_or(kind).trim();
            let kind = [aliases.get(base).map_or(base, |it| it), listed.map_or("", |_| "[]"), size].concat();
            match lead {
                "typedef" => drop(aliases.insert(name, kind)),
                _ => types.entry(canonical(&scopes.join("/"))).or_default().push([
                    kind,
                    name.into(),
                    String::new(),
                ]),
            }
        }
    }
}

struct Resolver {
    types: Types,
    standard: Types,
    fields: usize,
    origin: &'static str,
}

impl Resolver {
    fn message(&mut self, name: &str, package: &str, depth: usize) -> Result<Vec<Field>, String> {
        let (name, all) = (canonical(name), || self.types.iter().chain(&self.standard));
        let names = [format!("{package}/{name}"), name.clone()];
        let found = names
            .iter()
            .find_map(|name| all().find(|it| it.0 == name))
            .or_else(|| all().find(|it| short(it.0) == name))
            // A file does not say which package it is of.
            .or_else(|| self.types.get_key_value(short(&name)));
        let (name, members) = found.ok_or_else(|| {
            let near = all().map(|it| it.0).filter(|it| short(it).eq_ignore_ascii_case(short(&name))).min();
            let help = near.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
            format!("{} does not define `{name}`{help}", self.origin)
        })?;
        let is_array = name.ends_with("MultiArray");
        let (package, members) = (name.split('/').next().unwrap_or_default().to_string(), members.clone());
        self.fields += members.len();
        if depth > DEPTH || self.fields > FIELDS {
            return Err(format!("its type passes the limit of {FIELDS} fields, or of {DEPTH} levels"));
        }
        let field = |member| {
            let field = self.field(member, &package, depth)?;
            Ok(Field { is_kept: field.is_kept || (is_array && field.name == "data"), ..field })
        };
        members.into_iter().map(field).collect()
    }

    fn field(&mut self, member: [String; 3], package: &str, depth: usize) -> Result<Field, String> {
        let [spelling, name, default] = member;
        let (base, count) =
            match spelling.split_once('[').map(|(base, size)| (base, size.trim_end_matches(']').trim())) {
                Some((base, size)) if size.is_empty() || size.starts_with("<=") => {
                    (base, Count::Listed(size.trim_start_matches("<=").parse().unwrap_or(usize::MAX)))
                }
                Some((base, size)) => {
                    (base, Count::Fixed(size.parse().map_err(|_| format!("`{spelling}` is not understood"))?))
                }
                None => (spelling.as_str(), Count::One),
            };
        let kind = match base.split('<').next().unwrap_or(base).trim() {
            "bool" | "boolean" => Kind::Bool,
            "byte" | "octet" | "char" | "uint8" => Kind::Unsigned(1),
            "int8" => Kind::Signed(1),
            "uint16" | "unsigned short" => Kind::Unsigned(2),
            "int16" | "short" => Kind::Signed(2),
            "uint32" | "unsigned long" => Kind::Unsigned(4),
            "int32" | "long" => Kind::Signed(4),
            "uint64" | "unsigned long long" => Kind::Unsigned(8),
            "int64" | "long long" => Kind::Signed(8),
            "float32" | "float" => Kind::Float(4),
            "float64" | "double" => Kind::Float(8),
            "string" => Kind::Text,
            "wstring" => {
                return Err(format!("`{name}` is a wstring, which is not supported; make it a string"));
            }
            other => Kind::Message(self.message(other, package, depth + 1)?),
        };
        let is_bytes =
            matches!(count, Count::Listed(_)) && matches!(kind, Kind::Unsigned(1) | Kind::Signed(1));
        Ok(Field { name, kind, count, default, is_kept: !is_bytes && !base.ends_with("MultiArrayLayout") })
    }
}

/// The fields of the type `name`, by a definition in this encoding. If that is empty, the type is a standard one.
///
/// An error blames `origin` for a type that is missing.
pub fn parse(name: &str, encoding: &str, text: &str, origin: &'static str) -> Result<Vec<Field>, String> {
    let mut resolver = Resolver { types: Types::new(), standard: Types::new(), fields: 0, origin };
    add_msg(&mut resolver.standard, "", STANDARD);
    match encoding {
        _ if encoding.ends_with("idl") => add_idl(&mut resolver.types, text),
        _ if encoding.ends_with("msg") => add_msg(&mut resolver.types, name, text),
        _ => {}
    }
    resolver.message(name, "", 0)
}
