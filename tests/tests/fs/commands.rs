//! Flags, output and exit statuses.

use std::io::{Read, Write};
use std::process::Stdio;

use serde_json::{Value, json};
use tickwell_tests::{Outcome, Sandbox};

use crate::{cramped, fs, text, with_manual};

fn piped(sandbox: &Sandbox, line: &str, input: &[u8]) -> Outcome {
    let mut child = sandbox.command(&format!("fs --store s {line}")).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    child.wait_with_output().unwrap().into()
}

#[test]
fn grep_exits_as_gnu_grep_does() {
    let sandbox = with_manual();
    assert_eq!(text(&sandbox, "grep -rin STICKS|zebra /m"), "/m/parts/valve.md:3:It sticks.\n");
    assert_eq!(text(&sandbox, "grep -F -e s. /m/parts/valve.md"), "It sticks.\n");
    let nothing = fs(&sandbox, "grep zebra").exits(1, &[]);
    assert_eq!((&*nothing.stdout, &*nothing.stderr), ("", ""));
    assert_eq!(
        fs(&sandbox, "grep -l sticks /typo /m").exits(2, &["/typo: No such file"]).stdout,
        "/m/parts/valve.md\n"
    );
    fs(&sandbox, "grep (").exits(2, &["Unmatched"]);
    sandbox.run("fs --store typo grep a").exits(2, &["no such store"]);
}

#[test]
fn a_write_is_searchable_and_linked_at_once() {
    let sandbox = with_manual();
    piped(&sandbox, "write /notes/today.md", b"Oiled [it](/m/pump.md)").ok();
    piped(&sandbox, "write --append /notes/today.md", b" twice\n").ok();
    assert_eq!(text(&sandbox, "grep -l twice"), "/notes/today.md\n");
    assert_eq!(text(&sandbox, "find / -name t*.md -type f"), "/notes/today.md\n");
    let listed = json!({"results": [{"path": "/notes/today.md", "kind": "link", "line": 1, "text": "/m/pump.md"}], "complete": true, "warnings": []});
    assert_eq!(fs(&sandbox, "backlinks /m/pump.md --json").ok().json(), listed);
    assert_eq!(fs(&sandbox, "context /notes --json").ok().json()["mode"], "whole");
    fs(&sandbox, "context oiled --budget 70").exits(0, &["retrieved"]);
    text(&sandbox, "rm -r /notes");
    fs(&sandbox, "cat /notes/today.md").refused(&["No such file"]);
}

#[test]
fn a_wrong_store_is_refused_and_nothing_is_made() {
    let sandbox = Sandbox::new();
    fs(&sandbox, "ls").refused(&["no such store"]);
    fs(&sandbox, "rm /a").refused(&["no such store"]);
    sandbox.write("s", "my notes");
    fs(&sandbox, "write /a b").refused(&["not a tickwell store"]);
    sandbox.run("fs --fs s write /a b").refused(&["not a tickwell filesystem"]);
    assert!(sandbox.read("s") == b"my notes" && !sandbox.path("s.fs").exists());
    sandbox.run("fs ls").exits(2, &["--store"]);
}

#[test]
fn a_disk_with_no_room_refuses_the_write_and_keeps_the_rest() {
    let sandbox = with_manual();
    let mut rng = fastrand::Rng::with_seed(1);
    sandbox.write("noise", Vec::from_iter((0..1 << 20).map(|_| rng.u8(128..))));
    cramped(&sandbox, "import noise /noise").refused(&["is full"]);
    assert_eq!(text(&sandbox, "find --type f"), "/m/parts/valve.md\n/m/pump.md\n");
}

#[test]
fn mcp_answers_bad_messages_and_goes_on() {
    let call = json!({"jsonrpc": "2.0", "id": "c", "method": "tools/call", "params": {"name": "grep", "arguments": {"pattern": "sticks", "path": "", "include": ""}}});
    let input = format!(
        "{{oops\n\n7\n{{\"method\":\"notifications/initialized\"}}\n{{\"id\":1,\"method\":\"what\"}}\n{call}\r\n"
    );
    let output = piped(&with_manual(), "mcp", input.as_bytes()).ok().stdout;
    let responses: Vec<Value> = output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let codes: Vec<_> = responses.iter().map(|response| response["error"]["code"].as_i64()).collect();
    assert_eq!(codes, [Some(-32700), Some(-32600), Some(-32601), None]);
    assert_eq!(responses[3]["result"]["content"][0]["text"], "/m/parts/valve.md:3:It sticks.\n");
}

#[test]
fn a_slip_of_the_hand_removes_and_replaces_nothing() {
    let sandbox = with_manual();
    sandbox.write("other/file", "other");
    for line in ["import other --delete", "--root /m rm -r", "ls --root"] {
        let output = sandbox.command(&format!("fs --store s {line}")).arg("").output().unwrap();
        Outcome::from(output).refused(&["cannot be empty"]);
    }
    for line in ["rm -r /m/parts/..", "rm -r /m/parts/./", "--root /m rm -r /"] {
        fs(&sandbox, line).refused(&["cannot be removed"]);
    }
    fs(&sandbox, "write /m/pump.md --apend").exits(2, &["no such option"]);
    assert_eq!(text(&sandbox, "import manual /m --delete"), "0 added, 0 changed, 2 unchanged, 0 removed\n");
}

#[test]
fn only_find_has_its_options_respelled() {
    let sandbox = Sandbox::new();
    text(&sandbox, "write /a x-name");
    assert_eq!(text(&sandbox, "grep -e find -e -name"), "/a:x-name\n");
    assert_eq!(text(&sandbox, "--root=/ find -name a"), "/a\n");
}

#[test]
fn cat_and_rm_go_on_after_a_missing_file() {
    let sandbox = with_manual();
    assert!(fs(&sandbox, "cat /typo /m/pump.md").refused(&["/typo"]).stdout.starts_with("# Pump"));
    fs(&sandbox, "rm /typo /m/pump.md").refused(&["/typo"]);
    assert_eq!(text(&sandbox, "ls /m"), "parts\n");
}

#[test]
fn mcp_is_spoken_with_and_without_a_handshake() {
    let sandbox = with_manual();
    let ask = |method: &str, revision: Option<&str>, mut params: Value| {
        if let Some(revision) = revision {
            params["_meta"] = json!({
                "io.modelcontextprotocol/protocolVersion": revision,
                "io.modelcontextprotocol/clientCapabilities": {},
            });
        }
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        piped(&sandbox, "mcp", format!("{request}\n").as_bytes()).ok().json()
    };
    let (new, cat) = (Some("2026-07-28"), json!({"name": "cat", "arguments": {"path": "/m/pump.md"}}));
    assert_eq!(ask("server/discover", new, json!({}))["result"]["supportedVersions"][0], "2026-07-28");
    let listed = &ask("tools/list", new, json!({}))["result"];
    assert!(
        listed["resultType"] == "complete" && listed["ttlMs"].is_u64() && listed["cacheScope"] == "private"
    );
    let [stateless, earlier] =
        [new, None].map(|revision| ask("tools/call", revision, cat.clone())["result"].take());
    assert_eq!(stateless["_meta"]["io.modelcontextprotocol/serverInfo"]["name"], "tickwell");
    assert_eq!(earlier, json!({"content": stateless["content"], "isError": false}));
    let refusal = &ask("tools/list", Some("2099-01-01"), json!({}))["error"];
    assert!(refusal["code"] == -32022 && refusal["data"]["requested"] == "2099-01-01");
    assert_eq!(ask("server/discover", None, json!({}))["error"]["code"], -32602);
    for (asked, agreed) in [("2024-11-05", "2024-11-05"), ("2026-07-28", "2025-11-25")] {
        assert_eq!(
            ask("initialize", None, json!({"protocolVersion": asked}))["result"]["protocolVersion"],
            agreed
        );
    }
}

#[test]
fn escape_codes_never_reach_a_terminal_and_piped_documents_stay_exact() {
    let sandbox = Sandbox::new();
    let (name, content) = ("a\u{1b}[2J\u{9b}.md", "pump \u{1b}]0;title\u{7}\r\n");
    sandbox.write(&format!("in/{name}"), content);
    text(&sandbox, "import in /m");
    let is_clean = |text: &str| !text.contains(['\u{1b}', '\u{9b}', '\u{7}']) && text.contains("\\u001b");
    for line in ["ls /m", "find /m", "ls /m --json", "refs pump", &format!("cat /{name}")] {
        let Outcome { stdout, stderr, .. } = fs(&sandbox, line);
        assert!(is_clean(&(stdout.clone() + &stderr)), "{line}: {stdout}{stderr}");
    }
    assert!(!fs(&sandbox, &format!("ls --{name}")).exits(2, &[]).stderr.contains(['\u{1b}', '\u{9b}']));
    assert_eq!(fs(&sandbox, "ls /m --json").json()["results"][0]["path"], format!("/m/{name}"));
    for line in [&format!("cat /m/{name}"), "grep pump", "context /m"] {
        assert!(text(&sandbox, line).ends_with(content), "{line}");
        assert!(is_clean(&on_a_terminal(&sandbox, line)), "{line}");
    }
}

/// What a command writes to a terminal, which must be little.
fn on_a_terminal(sandbox: &Sandbox, line: &str) -> String {
    use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let screen = openpt(flags).unwrap();
    unlockpt(&screen).unwrap();
    let terminal = ioctl_tiocgptpeer(&screen, flags).unwrap();
    Outcome::from(sandbox.command(&format!("fs --store s {line}")).stdout(terminal).output().unwrap()).ok();
    let mut shown = Vec::new();
    // The end of a terminal is an error to its reader.
    _ = std::fs::File::from(screen).read_to_end(&mut shown);
    String::from_utf8(shown).unwrap()
}
