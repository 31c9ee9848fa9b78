//! The operations as MCP tools: what each takes, and the request that it makes.

use serde_json::{Map, Value, json};

use crate::error::{Error, Result, refuse};
use crate::request::{Grep, Request, Syntax};

const DEFAULT_BUDGET: usize = 32 << 10;

/// A name, a JSON type and a description.
type Parameter = (&'static str, &'static str, &'static str);

pub(super) struct Tool {
    pub name: &'static str,
    pub writes: bool,
    description: &'static str,
    /// How many of the first parameters must be given.
    required: usize,
    parameters: &'static [Parameter],
}

const FOLDER: Parameter = ("path", "string", "A folder or a file. The default is the whole tree.");
const FILE: Parameter = ("path", "string", "The file's path");

const fn reading(
    name: &'static str,
    description: &'static str,
    required: usize,
    parameters: &'static [Parameter],
) -> Tool {
    Tool { name, writes: false, description, required, parameters }
}

const fn writing(
    name: &'static str,
    description: &'static str,
    required: usize,
    parameters: &'static [Parameter],
) -> Tool {
    Tool { writes: true, ..reading(name, description, required, parameters) }
}

pub(super) const TOOLS: &[Tool] = &[
    reading("ls", "List a folder, with sizes in bytes. The names of folders end in /.", 0, &[FOLDER]),
    reading(
        "cat",
        "Read a text file, or some of its lines.",
        1,
        &[
            FILE,
            ("from_line", "integer", "The first line to give, counted from 1"),
            ("lines", "integer", "How many lines to give"),
        ],
    ),
    reading(
        "find",
        "List the paths under a folder, or those with a certain name.",
        0,
        &[
            FOLDER,
            (
                "name",
                "string",
                "A shell pattern for the name, such as *.md, or for the whole path if it has a /",
            ),
            ("ignore_case", "boolean", "Match the name in either case"),
            ("type", "string", "f for files only, or d for folders only"),
        ],
    ),
    reading(
        "grep",
        "Search files with a regular expression, as grep -rnE does. Gives PATH:LINE:TEXT.",
        1,
        &[
            ("pattern", "string", "A POSIX extended regular expression"),
            FOLDER,
            ("ignore_case", "boolean", "As -i"),
            ("fixed_strings", "boolean", "As -F: the pattern is plain text"),
            ("word", "boolean", "As -w: match whole words"),
            ("files_with_matches", "boolean", "As -l: give only the paths"),
            ("context", "integer", "As -C: how many lines to give around each match"),
            ("include", "string", "Search only files whose names match this shell pattern"),
        ],
    ),
    reading(
        "links",
        "List what a file links to, imports or names a symbol of. Gives PATH, KIND, LINE and TEXT.",
        1,
        &[FILE],
    ),
    reading(
        "backlinks",
        "List what links to a file, imports it or names its symbols. Gives PATH, KIND, LINE and TEXT.",
        1,
        &[FILE],
    ),
    reading(
        "refs",
        "List a symbol's definitions, its uses in code, and the documents that name it.",
        1,
        &[("symbol", "string", "One name, without its module or type"), FOLDER],
    ),
    reading(
        "context",
        "Gather text to answer from: a folder whole if it fits the budget, or else the best sections with what they link to. Give a query, a path, or both.",
        0,
        &[
            ("query", "string", "Words to look for"),
            FOLDER,
            ("budget", "integer", "The most bytes to give. The default is 32768."),
        ],
    ),
    writing(
        "write",
        "Write a file, replacing any that is there. It is durable and searchable on return.",
        2,
        &[
            FILE,
            ("content", "string", "Its text"),
            ("append", "boolean", "Add to the end of the file instead"),
        ],
    ),
    writing("rm", "Remove a file or a folder.", 1, &[FILE, ("recursive", "boolean", "Needed for a folder")]),
    writing(
        "link",
        "Add a link from one path to another.",
        2,
        &[
            ("from", "string", "Where it leads from"),
            ("to", "string", "Where it leads to"),
            ("remove", "boolean", "Remove the link instead"),
        ],
    ),
];

impl Tool {
    pub fn described(&self) -> Value {
        let property = |&(name, kind, description): &Parameter| {
            (name.into(), json!({"type": kind, "description": description}))
        };
        let properties: Map<_, _> = self.parameters.iter().map(property).collect();
        let required: Vec<_> = self.parameters[..self.required].iter().map(|parameter| parameter.0).collect();
        json!({
            "name": self.name,
            "description": self.description,
            "inputSchema": {"type": "object", "properties": properties, "required": required, "additionalProperties": false},
            "annotations": {"readOnlyHint": !self.writes, "openWorldHint": false},
        })
    }

    fn check(&self, arguments: &Value) -> Result {
        if !arguments.is_object() && !arguments.is_null() {
            refuse!("the arguments of {} must be an object", self.name);
        }
        for (name, value) in arguments.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null())
        {
            match self.parameters.iter().find(|parameter| parameter.0 == name).map(|parameter| parameter.1) {
                Some("string") if value.is_string() => {}
                Some("boolean") if value.is_boolean() => {}
                Some("integer") if value.is_u64() => {}
                Some("integer") => refuse!("`{name}` must be a whole number that is not negative"),
                Some(kind) => refuse!("`{name}` must be a {kind}"),
                None => {
                    let names: Vec<_> = self.parameters.iter().map(|parameter| parameter.0).collect();
                    refuse!("{} takes no `{name:.80}`; it takes {}", self.name, names.join(", "));
                }
            }
        }
        let missing =
            self.parameters[..self.required].iter().find(|parameter| arguments[parameter.0].is_null());
        missing.map_or(Ok(()), |parameter| Err(Error::new(format!("{} needs `{}`", self.name, parameter.0))))
    }

    pub fn request(&self, arguments: &Value) -> Result<Request> {
        self.check(arguments)?;
        // Models often send an empty string for what they mean to leave out.
        let text = |name: &str| arguments[name].as_str().filter(|text| !text.is_empty()).map(String::from);
        let given = |name: &str| text(name).unwrap_or_default();
        let flag = |name: &str| arguments[name] == true;
        let number = |name: &str| arguments[name].as_u64().map(|number| number as usize);
        let path = text("path").unwrap_or_else(|| "/".into());
        Ok(match self.name {
            "ls" => Request::Ls { path, long: true },
            "cat" => {
                Request::Cat { path, from_line: number("from_line").or(Some(1)), lines: number("lines") }
            }
            "find" => {
                let folders = match text("type").as_deref() {
                    Some(kind @ ("f" | "d")) => Some(kind == "d"),
                    Some(_) => refuse!("`type` must be f or d"),
                    None => None,
                };
                Request::Find { path, name: text("name"), ignore_case: flag("ignore_case"), folders }
            }
            "grep" => Request::Grep(Grep {
                pattern: given("pattern"),
                paths: vec![path],
                syntax: if flag("fixed_strings") { Syntax::Fixed } else { Syntax::Extended },
                ignore_case: flag("ignore_case"),
                word: flag("word"),
                line_number: true,
                filenames: Some(true),
                files_with_matches: flag("files_with_matches"),
                before: number("context"),
                after: number("context"),
                include: text("include").into_iter().collect(),
                ..Grep::default()
            }),
            "links" => Request::Links { path, long: true },
            "backlinks" => Request::Backlinks { path, long: true },
            "refs" => Request::Refs { symbol: given("symbol"), path },
            "context" => {
                let budget = number("budget").unwrap_or(DEFAULT_BUDGET);
                match text("query") {
                    Some(target) => Request::Context { target, under: Some(path), budget },
                    None if path.starts_with('/') => Request::Context { target: path, under: None, budget },
                    None => refuse!("with no `query`, `path` must start with /"),
                }
            }
            "write" => Request::Write { path, append: flag("append") },
            "rm" => Request::Rm { path, recursive: flag("recursive") },
            _ => Request::Link { from: given("from"), to: given("to"), remove: flag("remove") },
        })
    }
}
