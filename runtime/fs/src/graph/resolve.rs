//! Which file a mark leads to.
//!
//! The tree does not know where a site, a package or an include path has its root. So a path that starts at
//! one is tried from each folder above the file, nearest first.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::facts::{Format, Mark, Role};
use crate::origin;
use crate::path::{self, ancestors, parent};
use crate::storage::file::File;
use crate::text::Name;
use crate::view::View;

type Found<'a> = Option<&'a Arc<File>>;

const EXACT: &[&str] = &["", ".txt"];
const PAGES: &[&str] = &[
    "",
    ".txt",
    ".rst",
    ".rst.txt",
    ".md",
    ".html",
    "/index.html",
    "/index.md",
    "/index.rst",
    "/index.rst.txt",
    "/README.md",
];
const PYTHON_MODULES: &[&str] = &[".py", ".pyi", "/__init__.py"];
const RUST_MODULES: &[&str] = &[".rs", "/mod.rs"];
const RUST_CRATES: &[&str] = &["/lib.rs", "/main.rs"];

/// The rest of a path that starts at a folder of documentation, which is often built or installed under another name.
fn within_docs(path: &str) -> Option<&str> {
    path.split_once('/')
        .filter(|(first, _)| first.to_ascii_lowercase().starts_with("doc"))
        .map(|(_, rest)| rest)
}

impl View<'_> {
    /// The file in sight that a mark of `from` leads to, and the offset there if the mark names one.
    pub fn resolve(&self, from: &File, mark: &Mark<'_>) -> Option<(&Arc<File>, Option<usize>)> {
        let (source, text) = (&*from.path, mark.text);
        let target = text.split('#').next().unwrap_or(text);
        let found = match mark.role {
            Role::LabelLink => return self.label(source, text).filter(|(file, _)| self.sees(&file.path)),
            Role::Include if Format::of(source) == Format::C => self
                .upward(source, text, EXACT)
                .or_else(|| self.upward(source, &format!("include/{text}"), EXACT))
                .or_else(|| self.by_former_name(from, text, EXACT)),
            Role::Link | Role::Include if target.starts_with('/') => {
                self.rooted(source, target, PAGES).or_else(|| self.by_any_name(from, &target[1..], PAGES))
            }
            Role::Link | Role::Include => self
                .at(parent(source), target, PAGES)
                .or_else(|| self.by_former_name(from, target.trim_start_matches("../"), PAGES)),
            Role::Mention if text.starts_with('/') => {
                self.at("/", text, EXACT).or_else(|| self.by_former_name(from, &text[1..], EXACT))
            }
            Role::Mention if text.starts_with('.') => self.at(parent(source), text, EXACT),
            Role::Mention => (self.upward(source, text, EXACT))
                .or_else(|| self.by_any_name(from, text, EXACT))
                .or_else(|| self.upward(source, within_docs(text)?, EXACT)),
            Role::PythonImport => self.python(source, text).or_else(|| {
                let whole = text.replace('.', "/");
                let module = |path| self.by_former_name(from, path, PYTHON_MODULES);
                module(&whole).or_else(|| module(parent(&whole)))
            }),
            Role::RustUse => self.rust(source, text),
            Role::Added | Role::Label | Role::Definition | Role::Member => None,
        };
        found.filter(|file| self.sees(&file.path)).map(|file| (file, None))
    }

    /// The file at `relative` from `folder`, with the first of `endings` that gives one.
    fn at(&self, folder: &str, relative: &str, endings: &[&str]) -> Found<'_> {
        let mut path = path::join(folder, relative)?;
        let len = path.trim_end_matches('/').len();
        self.tree.starting_with(&path).next()?;
        endings.iter().find_map(|ending| {
            path.replace_range(len.., ending);
            self.tree.file(&path)
        })
    }

    fn upward(&self, source: &str, relative: &str, endings: &[&str]) -> Found<'_> {
        ancestors(source).find_map(|folder| self.at(folder, relative, endings))
    }

    /// A path that starts with `/`. The outermost folder that has it is the likeliest root.
    fn rooted(&self, source: &str, target: &str, endings: &[&str]) -> Found<'_> {
        ancestors(source).filter_map(|folder| self.at(folder, target.trim_start_matches('/'), endings)).last()
    }

    /// A path whose first folder is the one that `from` was imported with, by the name that it had on the host.
    fn by_former_name(&self, from: &File, target: &str, endings: &[&str]) -> Found<'_> {
        let (_, rest) = target.split_once('/').filter(|(first, _)| origin::was_named(from.origin, first))?;
        self.in_import(from, rest, endings)
    }

    /// The same by any name, since the folder may have been renamed on the host too. Every folder has a README,
    /// so that of another is not taken for this one's.
    fn by_any_name(&self, from: &File, target: &str, endings: &[&str]) -> Found<'_> {
        let (first, rest) = target.split_once('/')?;
        let found = self.in_import(from, rest, endings)?;
        let is_a_subfolder = || {
            ancestors(&from.path)
                .filter_map(|folder| path::join(folder, first))
                .any(|folder| self.tree.is_folder(&folder))
        };
        (origin::was_named(from.origin, first) || !(rest.starts_with("README") || is_a_subfolder()))
            .then_some(found)
    }

    /// The file at `relative` from the top of the import that brought `from`.
    fn in_import(&self, from: &File, relative: &str, endings: &[&str]) -> Found<'_> {
        // A folder is below the top if the import also brought something beside it.
        let has_sibling = |folder: &&str| {
            let (outer, inner) = (path::prefix(parent(folder)), path::prefix(folder));
            // `0` is the character after `/`.
            let neighbours = [&outer, &format!("{folder}0")].map(|start| self.tree.onward(start).next());
            neighbours.into_iter().flatten().any(|file| {
                file.path.starts_with(&outer)
                    && !file.path.starts_with(&inner)
                    && origin::is_same(file.origin, from.origin)
            })
        };
        let tops = ancestors(&from.path).filter(|_| !relative.is_empty());
        let found = tops.filter_map(|folder| Some((folder, self.at(folder, relative, endings)?)));
        found.filter(|(folder, _)| !has_sibling(folder)).last().map(|(_, file)| file)
    }

    fn label(&self, source: &str, name: &str) -> Option<(&Arc<File>, Option<usize>)> {
        let mut files = self.everywhere_with(&[Name::Label.key(name)]);
        files.sort_by_key(|file| (&*file.path != source, Reverse(path::shared_depth(source, &file.path))));
        files.into_iter().find_map(|file| {
            let label = file.marks().find(|mark| mark.role == Role::Label && mark.text == name)?;
            Some((file, Some(label.offset)))
        })
    }

    /// The last name may be a module, or something in one.
    fn python(&self, source: &str, dotted: &str) -> Found<'_> {
        let name = dotted.trim_start_matches('.');
        let whole = name.replace('.', "/");
        let module = whole.rsplit_once('/').map(|parts| parts.0);
        let from = |folder: &str| {
            self.at(folder, &whole, PYTHON_MODULES).or_else(|| self.at(folder, module?, PYTHON_MODULES))
        };
        match (dotted.len() - name.len()).checked_sub(1) {
            Some(levels) => {
                let package = ancestors(source).nth(levels)?;
                from(package).or_else(|| self.at(package, "__init__.py", &[""]).filter(|_| module.is_none()))
            }
            None => {
                let mut roots =
                    ancestors(source).filter(|folder| self.at(folder, "__init__.py", &[""]).is_none());
                roots.find_map(|root| from(root).or_else(|| from(&path::join(root, "src")?)))
            }
        }
    }

    fn rust(&self, source: &str, text: &str) -> Found<'_> {
        let is_root = matches!(path::name(source), "mod.rs" | "lib.rs" | "main.rs");
        let own = if is_root { parent(source) } else { source.strip_suffix(".rs")? };
        let names: Vec<_> = text.split("::").collect();
        let supers = names.iter().take_while(|name| **name == "super").count();
        let inside = |folder: &str, names: &[&str]| {
            (1..=names.len()).rev().find_map(|count| self.at(folder, &names[..count].join("/"), RUST_MODULES))
        };
        let (folder, rest) = match names[0] {
            "std" | "core" | "alloc" => return None,
            // A file in `tests` or `bin` is a crate, and has its modules beside it.
            "self" => {
                return inside(own, &names[1..]).or_else(|| {
                    inside(parent(source), &names[1..]).filter(|_| !self.has_crate_above(source))
                });
            }
            "super" => (ancestors(own).nth(supers - 1)?, &names[supers..]),
            "crate" => {
                (ancestors(source).find(|folder| self.at(folder, "", RUST_CRATES).is_some())?, &names[1..])
            }
            _ if inside(own, &names).is_some() => return inside(own, &names),
            name => (parent(&self.other_crate(source, name)?.path), &names[1..]),
        };
        inside(folder, rest)
            .or_else(|| self.at(folder, "", RUST_CRATES))
            .or_else(|| self.at(folder, "", RUST_MODULES))
    }

    fn has_crate_above(&self, source: &str) -> bool {
        ancestors(source).any(|folder| self.at(folder, "", RUST_CRATES).is_some())
    }

    /// The `src/lib.rs` of the nearest folder with a crate's name, and perhaps a version.
    fn other_crate(&self, source: &str, name: &str) -> Found<'_> {
        let spellings = [name.replace('_', "-"), name.into()];
        let within = |folder: &str, name: &str| {
            let start = path::join(folder, name)?;
            self.at(&start, "src/lib.rs", &[""]).or_else(|| {
                let next = &self.tree.onward(&format!("{start}-0")).next()?.path;
                let version = next.strip_prefix(&start)?.strip_prefix('-')?.split('/').next()?;
                let is_version = version.starts_with(|c: char| c.is_ascii_digit());
                self.at(&format!("{start}-{version}"), "src/lib.rs", &[""]).filter(|_| is_version)
            })
        };
        ancestors(source).find_map(|folder| spellings.iter().find_map(|name| within(folder, name)))
    }
}
