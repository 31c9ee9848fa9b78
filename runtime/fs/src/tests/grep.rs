//! Patterns and printing. tests/fs/grep.py compares far more with GNU grep itself.

use fastrand::Rng;

use super::{grep_for, with};
use crate::request::{Grep, Request, Syntax};

#[test]
fn the_index_never_hides_a_match() {
    let mut rng = Rng::with_seed(11);
    let letters = ["a", "b", "c", "A", "é", "É", "s", "ſ", " ", "\n"];
    let mut files: Vec<_> = (0..150)
        .map(|number| {
            (format!("/f{number:03}"), (0..40).map(|_| letters[rng.usize(..10)]).collect::<String>())
        })
        .collect();
    files.iter_mut().step_by(10).for_each(|file| file.1.push('\0'));
    let fs = with(&files.iter().map(|(path, text)| (&**path, &**text)).collect::<Vec<_>>());
    let parts = [
        "a",
        "b",
        "c",
        "é",
        "s",
        "ab",
        "bc",
        " ",
        ".",
        "[ab]",
        "[^a]",
        "(ab|c)",
        "(a|b|é|)",
        "c?",
        "b*",
        "(ab)+",
        "a{2}",
        "^",
        "$",
        "|",
    ];
    let mut selective = 0;
    for _ in 0..400 {
        let pattern: String = (0..rng.usize(2..7)).map(|_| parts[rng.usize(..parts.len())]).collect();
        let grep = Grep { ignore_case: rng.bool(), ..grep_for(&pattern) };
        let indexed = fs.text(&Request::Grep(Grep { files_with_matches: true, ..grep.clone() }));
        let counts = fs.text(&Request::Grep(Grep { count: true, ..grep }));
        let scanned = counts.lines().filter(|line| !line.ends_with(":0")).map(|line| &line[..5]);
        assert!(indexed.lines().eq(scanned), "{pattern}");
        selective += usize::from((1..30).contains(&indexed.lines().count()));
    }
    assert!(selective > 50);
}

#[test]
fn a_selective_search_reads_only_the_files_that_may_match() {
    let files: Vec<_> =
        (0..200).map(|number| (format!("/f{number}"), format!("serial Q{number}Z\n"))).collect();
    let fs = with(&files.iter().map(|(path, text)| (&**path, &**text)).collect::<Vec<_>>());
    assert_eq!(
        fs.text(&Request::Grep(Grep { ignore_case: true, ..grep_for("ial q(123|77)z") })).lines().count(),
        2
    );
    assert!(fs.cache.usage().2 <= 6);
}

#[test]
fn patterns_mean_what_they_do_to_gnu_grep() {
    let fs = with(&[("/f", "a+b\naab\n(x)\na|b\n\n{1}\nx\\y]\r\nKelvin")]);
    let cases = [
        (Syntax::Extended, "a+b", "aab\n"),
        (Syntax::Basic, "a+b", "a+b\n"),
        (Syntax::Basic, r"a\{2\}\|(x", "aab\n(x)\n"),
        (Syntax::Fixed, "a|b\n{", "a|b\n{1}\n"),
        (Syntax::Extended, "x)", "(x)\n"),
        (Syntax::Extended, "^$", "\n"),
        (Syntax::Extended, r"[\]y[]]", "x\\y]\r\n"),
        (Syntax::Extended, "b[^q]a|]$", ""),
        (Syntax::Extended, r"\<[[:upper:]]\w+$", "Kelvin\n"),
        (Syntax::Perl, r"(?i)\AKEL|b\s+a", "Kelvin\n"),
    ];
    for (syntax, pattern, lines) in cases {
        assert_eq!(
            fs.text(&Request::Grep(Grep { syntax, paths: vec!["/f".into()], ..grep_for(pattern) })),
            lines,
            "{pattern}"
        );
    }
}

#[test]
fn context_is_printed_in_groups() {
    let fs = with(&[("/a", "1\nx\n3\n4\n5\nx\nx\n"), ("/b", "x")]);
    let grep = Grep { before: Some(1), after: Some(1), line_number: true, ..grep_for("x") };
    assert_eq!(
        fs.text(&Request::Grep(grep)),
        "/a-1-1\n/a:2:x\n/a-3-3\n--\n/a-5-5\n/a:6:x\n/a:7:x\n--\n/b:1:x\n"
    );
}

#[test]
fn binary_files_and_other_encodings_are_named_or_decoded() {
    let fs = with(&[("/binary", "caf\0")]);
    fs.write("/latin", b"caf\xe9\ncaf\n").unwrap();
    fs.write("/wide", "\u{feff}café\n".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())
        .unwrap();
    let reply = fs.call(&Request::Grep(grep_for("^caf")), &[]).unwrap();
    assert_eq!(String::from_utf8(reply.output).unwrap(), "/latin:caf\n/wide:café\n");
    assert_eq!(reply.notes, ["/binary: binary file matches", "/latin: binary file matches"]);
}

#[test]
fn pathological_patterns_end_or_are_refused_by_name() {
    let fs = with(&[("/a", &"a".repeat(5000))]);
    for pattern in ["(a*)*b", "(a|aa)+$b", "(.*){20}b"] {
        assert!(fs.call(&Request::Grep(grep_for(pattern)), &[]).unwrap().is_empty);
    }
    let (deep, long, classes) =
        ("(".repeat(5000) + &")".repeat(5000), "a".repeat(40_000), "\\w".repeat(2000));
    let cases = [
        ("(a)\\1", "back-reference"),
        ("(a{999}){9999}", "too big"),
        ("a{99999}", "too big"),
        ("(a", "Unmatched ("),
        ("[a", "Unmatched ["),
        ("a\\", "Trailing"),
        ("[z-a]", "range"),
        ("(?=a)", "Look-around"),
        (&deep, "nested"),
        (&long, "limit"),
        (&classes, "too big"),
    ];
    for (pattern, words) in cases {
        assert!(fs.refusal(&Request::Grep(grep_for(pattern))).contains(words), "{pattern:.20}");
    }
}

#[test]
fn a_nul_ends_a_line_unless_the_file_is_taken_as_text() {
    let fs = with(&[("/binary", "foo\0foo\nbar\n")]);
    fs.write("/latin", b"caf\xe9\n").unwrap();
    let output = |grep: Grep| fs.call(&Request::Grep(grep), &[]).unwrap().output;
    assert_eq!(output(Grep { count: true, ..grep_for("^foo$") }), b"/binary:2\n/latin:0\n");
    assert_eq!(output(Grep { files_with_matches: true, ..grep_for("foo.foo") }), b"");
    assert_eq!(output(Grep { text: true, ..grep_for("foo.foo|caf") }), b"/binary:foo\0foo\n/latin:caf\xe9\n");
    assert_eq!(output(Grep { count: true, max_count: Some(0), ..grep_for("foo") }), b"");
}
