//! The imports, definitions, comments and strings of Rust, C and Python, by tree-sitter.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use tree_sitter::{Language, Node, ParseOptions, ParseState, Parser, Tree};

use super::builder::{Builder, LONGEST_MARK};
use super::types::{Format, Role};

/// Larger sources are generated tables, and a syntax tree takes tens of times their size.
const LARGEST_SOURCE: usize = 4 << 20;
/// Recovery from errors can take quadratic time.
const PATIENCE: Duration = Duration::from_secs(10);
/// Small items are gathered into sections of at least this size.
const SECTION_BYTES: usize = 1024;

fn parse(text: &str, format: Format) -> Option<Tree> {
    let language: Language = match format {
        Format::Rust => tree_sitter_rust::LANGUAGE.into(),
        Format::C => tree_sitter_c::LANGUAGE.into(),
        _ => tree_sitter_python::LANGUAGE.into(),
    };
    let mut parser = Parser::new();
    parser.set_language(&language).ok().filter(|()| text.len() <= LARGEST_SOURCE)?;
    let start = Instant::now();
    let mut watch = |_: &ParseState| {
        if start.elapsed() > PATIENCE { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let options = ParseOptions::new().progress_callback(&mut watch);
    parser.parse_with_options(&mut |at, _| text.as_bytes().get(at..).unwrap_or_default(), None, Some(options))
}

pub(super) fn read(text: &str, format: Format, builder: &mut Builder) {
    let Some(tree) = parse(text, format) else { return };
    let mut walk = Walk { text, builder, inner_until: 0, module_until: 0, is_introduced: false };
    let (mut cursor, mut depth) = (tree.walk(), 0);
    loop {
        let node = cursor.node();
        if node.is_named() && walk.visit(node, format, depth) && cursor.goto_first_child() {
            depth += 1;
            continue;
        }
        while !cursor.goto_next_sibling() {
            if !cursor.goto_parent() {
                return;
            }
            depth -= 1;
        }
    }
}

struct Walk<'a> {
    text: &'a str,
    builder: &'a mut Builder,
    /// The end of the outermost function, class or the like that the walk is in.
    inner_until: usize,
    /// The end of the outermost inline module.
    module_until: usize,
    /// Whether the last item was a comment or an attribute, and so belongs to the next.
    is_introduced: bool,
}

impl<'a> Walk<'a> {
    /// Says whether to go into the node.
    fn visit(&mut self, node: Node<'_>, format: Format, depth: usize) -> bool {
        let kind = node.kind();
        if depth == 1 {
            self.start_item(node, kind);
        }
        if kind.ends_with("comment") || matches!(kind, "string_content" | "char_literal") {
            if self.builder.comments_and_strings.last().is_none_or(|&end| end as usize <= node.start_byte()) {
                self.builder.comments_and_strings.extend([node.start_byte() as u32, node.end_byte() as u32]);
            }
            return false;
        }
        match format {
            Format::Rust => self.rust(node, kind),
            Format::C => self.c(node, kind),
            _ => self.python(node, kind),
        }
        true
    }

    fn start_item(&mut self, node: Node<'_>, kind: &str) {
        let (start, last) = (node.start_byte(), self.builder.breaks.last().copied().unwrap_or(0));
        if !self.is_introduced && start >= last + SECTION_BYTES && self.text.as_bytes()[start - 1] == b'\n' {
            self.builder.breaks.push(start);
        }
        self.is_introduced = kind.ends_with("comment") || kind == "attribute_item";
    }

    fn text_of(&self, node: Option<Node<'_>>) -> &'a str {
        node.and_then(|node| self.text.get(node.byte_range())).unwrap_or_default()
    }

    fn define(&mut self, name: Option<Node<'_>>) {
        if let Some(name) = name.filter(|name| name.kind().ends_with("identifier")) {
            let role = if name.start_byte() < self.inner_until { Role::Member } else { Role::Definition };
            self.builder.mark(name.start_byte(), role, self.text_of(Some(name)));
        }
    }

    fn enter(&mut self, node: Node<'_>) {
        self.inner_until = self.inner_until.max(node.end_byte());
    }

    fn rust(&mut self, node: Node<'_>, kind: &str) {
        let field = |name| node.child_by_field_name(name);
        match kind {
            "function_item"
            | "function_signature_item"
            | "struct_item"
            | "enum_item"
            | "union_item"
            | "trait_item"
            | "type_item"
            | "const_item"
            | "static_item"
            | "macro_definition"
            | "enum_variant"
            | "associated_type" => {
                self.define(field("name"));
                self.enter(node);
            }
            "impl_item" => self.enter(node),
            "mod_item" if field("body").is_some() => {
                self.module_until = self.module_until.max(node.end_byte())
            }
            "mod_item" => self.builder.mark(
                node.start_byte(),
                Role::RustUse,
                &format!("self::{}", self.text_of(field("name"))),
            ),
            "extern_crate_declaration" => {
                self.builder.mark(node.start_byte(), Role::RustUse, self.text_of(field("name")))
            }
            "use_declaration" => {
                for mut path in use_paths(self.text_of(field("argument"))) {
                    if node.start_byte() < self.module_until && path.starts_with("super") {
                        path.replace_range(.."super".len(), "self");
                    }
                    self.builder.mark(node.start_byte(), Role::RustUse, &path);
                }
            }
            _ => {}
        }
    }

    fn c(&mut self, node: Node<'_>, kind: &str) {
        let field = |name| node.child_by_field_name(name);
        match kind {
            "preproc_include" => {
                let path = self.text_of(field("path")).trim_matches(['"', '<', '>']);
                self.builder.mark(node.start_byte(), Role::Include, path);
            }
            "preproc_def" | "preproc_function_def" | "enumerator" => self.define(field("name")),
            "struct_specifier" | "union_specifier" | "enum_specifier" if field("body").is_some() => {
                self.define(field("name"))
            }
            "type_definition" => self.define(declared(node)),
            "init_declarator" if node.start_byte() >= self.inner_until => self.define(declared(node)),
            "function_definition" => {
                self.define(declared(node));
                self.enter(node);
            }
            _ => {}
        }
    }

    fn python(&mut self, node: Node<'_>, kind: &str) {
        match kind {
            "function_definition" | "class_definition" => {
                self.define(node.child_by_field_name("name"));
                self.enter(node);
            }
            "assignment" if node.start_byte() >= self.inner_until => {
                self.define(node.child_by_field_name("left"))
            }
            "import_statement" | "import_from_statement" => {
                let module = self.text_of(node.child_by_field_name("module_name"));
                let dot = if module.is_empty() || module.ends_with('.') { "" } else { "." };
                let mut cursor = node.walk();
                let names = node.children_by_field_name("name", &mut cursor);
                let mut names: Vec<_> = names
                    .map(|name| name.child_by_field_name("name").unwrap_or(name))
                    .map(|name| self.text_of(Some(name)))
                    .collect();
                names.extend(names.is_empty().then_some("*"));
                for name in names {
                    self.builder.mark(node.start_byte(), Role::PythonImport, &format!("{module}{dot}{name}"));
                }
            }
            _ => {}
        }
    }
}

/// The name at the bottom of a C declarator.
fn declared(node: Node<'_>) -> Option<Node<'_>> {
    let inner = |node: &Node<'_>| node.kind() == "parenthesized_declarator";
    std::iter::successors(Some(node), |node| {
        if inner(node) { node.named_child(0) } else { node.child_by_field_name("declarator") }
    })
    .last()
}

/// The paths of a `use`, with its braces multiplied out.
fn use_paths(tree: &str) -> Vec<String> {
    let code: String = tree.lines().flat_map(|line| [line.split("//").next().unwrap_or(line), " "]).collect();
    let (mut paths, mut prefix, mut opened) = (Vec::new(), String::new(), Vec::new());
    for piece in code.split_inclusive(['{', '}', ',']) {
        let name = piece.trim_end_matches(['{', '}', ',']).split_whitespace().next().unwrap_or_default();
        if piece.ends_with('{') {
            opened.push(prefix.len());
            prefix.push_str(name);
        } else if !name.is_empty() && prefix.len() <= LONGEST_MARK {
            paths.push(format!("{prefix}{name}").trim_start_matches("::").into());
        }
        if piece.ends_with('}') {
            prefix.truncate(opened.pop().unwrap_or(0));
        }
    }
    paths
}
