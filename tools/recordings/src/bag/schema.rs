//! The types of ROS messages, from the definitions that a bag carries, in `.msg` form or in IDL.

use std::collections::HashMap;

/// How deep messages may nest.
const DEPTH: usize = 16;
/// How many fields a message may have, those of nested ones included.
const FIELDS: usize = 4096;
/// Definitions that a bag may leave out, as older ones in SQLite leave out all.
const STANDARD: &str = include_str!("standard.msg");

pub enum Kind {
    Float(usize),
    Signed(usize),
    Unsigned(usize),
    Text,
    Message(Vec<Field>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Count {
    One,
    Fixed(usize),
    Listed,
}

pub struct Field {
    pub name: String,
    pub kind: Kind,
    pub count: Count,
    /// Bytes and an array's `layout` hold no samples.
    pub is_kept: bool,
}

/// Each type's fields, as a type in `.msg` spelling and a name, by `package/Type`.
type Types = HashMap<String, Vec<(String, String)>>;

fn canonical(name: &str) -> String {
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
            let is_constant = name.contains('=') || words.next().is_some_and(|it| it.starts_with('='));
            (!is_constant).then(|| (kind.into(), name.into()))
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
                _ => types.entry(canonical(&scopes.join("/"))).or_default().push((kind, name.into())),
            }
        }
    }
}

struct Resolver {
    types: Types,
    standard: Types,
    fields: usize,
}

impl Resolver {
    fn message(&mut self, name: &str, package: &str, depth: usize) -> Result<Vec<Field>, String> {
        let (name, all) = (canonical(name), || self.types.iter().chain(&self.standard));
        let names = [name.clone(), format!("{package}/{name}")];
        let found = names
            .iter()
            .find_map(|name| all().find(|it| it.0 == name))
            .or_else(|| all().find(|it| short(it.0) == name));
        let (name, members) = found.ok_or_else(|| format!("the bag does not define `{name}`"))?;
        let (package, members) = (name.split('/').next().unwrap_or_default().to_string(), members.clone());
        self.fields += members.len();
        if depth > DEPTH || self.fields > FIELDS {
            return Err(format!("its type passes the limit of {FIELDS} fields, or of {DEPTH} levels"));
        }
        members.into_iter().map(|(kind, name)| self.field(&kind, name, &package, depth)).collect()
    }

    fn field(&mut self, spelling: &str, name: String, package: &str, depth: usize) -> Result<Field, String> {
        let (base, count) =
            match spelling.split_once('[').map(|(base, size)| (base, size.trim_end_matches(']').trim())) {
                Some((base, size)) if size.is_empty() || size.starts_with("<=") => (base, Count::Listed),
                Some((base, size)) => {
                    (base, Count::Fixed(size.parse().map_err(|_| format!("`{spelling}` is not understood"))?))
                }
                None => (spelling, Count::One),
            };
        let kind = match base.split('<').next().unwrap_or(base).trim() {
            "bool" | "boolean" | "byte" | "octet" | "char" | "uint8" => Kind::Unsigned(1),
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
            other => Kind::Message(self.message(other, package, depth + 1)?),
        };
        let is_bytes = count == Count::Listed && matches!(kind, Kind::Unsigned(1) | Kind::Signed(1));
        Ok(Field { name, kind, count, is_kept: !is_bytes && !base.ends_with("MultiArrayLayout") })
    }
}

/// The fields of the type `name`, by a definition in this encoding. If that is empty, the type is a standard one.
pub fn parse(name: &str, encoding: &str, text: &str) -> Result<Vec<Field>, String> {
    let mut resolver = Resolver { types: Types::new(), standard: Types::new(), fields: 0 };
    add_msg(&mut resolver.standard, "", STANDARD);
    match encoding {
        _ if encoding.ends_with("idl") => add_idl(&mut resolver.types, text),
        _ if encoding.ends_with("msg") => add_msg(&mut resolver.types, name, text),
        _ => {}
    }
    resolver.message(name, "", 0)
}
