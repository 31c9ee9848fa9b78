//! The Model Context Protocol over a pair of streams: JSON-RPC, a message to a line.

use std::io::{self, BufRead, Read, Write};

use serde_json::{Value, json};

use super::client::Client;
use super::tools::{TOOLS, Tool};
use crate::request::Reply;

/// The revisions that start with `initialize`, newest first. They do not differ in anything used here.
const REVISIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const LINE_BYTES: usize = 16 << 20;
const MOST_IN_A_BATCH: usize = 64;

const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;

/// Answers `input` on `output` until the input ends.
pub fn serve_mcp(client: &mut Client, input: &mut dyn BufRead, output: &mut dyn Write) -> io::Result<()> {
    loop {
        let mut line = Vec::new();
        if Read::take(&mut *input, LINE_BYTES as u64).read_until(b'\n', &mut line)? == 0 {
            return Ok(());
        }
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        let response = if line.len() == LINE_BYTES && !line.ends_with(b"\n") {
            input.skip_until(b'\n')?;
            Some(failure(
                &Value::Null,
                INVALID_REQUEST,
                &format!("a message is limited to {LINE_BYTES} bytes"),
            ))
        } else {
            match serde_json::from_slice(text) {
                _ if text.is_empty() => None,
                Ok(Value::Array(batch)) if (1..=MOST_IN_A_BATCH).contains(&batch.len()) => {
                    let responses: Vec<_> =
                        batch.iter().filter_map(|message| respond(client, message)).collect();
                    (!responses.is_empty()).then_some(responses.into())
                }
                Ok(message) => respond(client, &message),
                Err(error) => Some(failure(&Value::Null, PARSE_ERROR, &format!("not JSON: {error}"))),
            }
        };
        if let Some(response) = response {
            output.write_all(format!("{response}\n").as_bytes())?;
            output.flush()?;
        }
    }
}

fn failure(id: &Value, code: i32, message: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
}

/// A notification or a response gets none.
fn respond(client: &mut Client, message: &Value) -> Option<Value> {
    let (id, params) = (&message["id"], &message["params"]);
    let Some(method) = message["method"].as_str() else {
        let is_response = message.get("result").or(message.get("error")).is_some();
        return (!is_response)
            .then(|| failure(id, INVALID_REQUEST, "a request is an object with a `method`"));
    };
    message.get("id")?;
    let result = match method {
        "initialize" => introduction(client, params),
        "ping" => json!({}),
        "tools/list" => {
            let offered = TOOLS.iter().filter(|tool| client.session().writable || !tool.writes);
            json!({"tools": offered.map(Tool::described).collect::<Vec<_>>()})
        }
        "tools/call" => match TOOLS.iter().find(|tool| params["name"] == tool.name) {
            Some(tool) => call(client, tool, &params["arguments"]),
            None => {
                return Some(failure(
                    id,
                    INVALID_PARAMS,
                    &format!("no tool is named {:.80}", params["name"].to_string()),
                ));
            }
        },
        _ => return Some(failure(id, METHOD_NOT_FOUND, &format!("no method is named {method:.80}"))),
    };
    Some(json!({"jsonrpc": "2.0", "id": id, "result": result}))
}

fn introduction(client: &Client, params: &Value) -> Value {
    let revision =
        REVISIONS.iter().find(|&&revision| params["protocolVersion"] == revision).unwrap_or(&REVISIONS[0]);
    let instructions = format!(
        "A device's documents and code, under {}. Start with context or grep, then follow links and backlinks. \
         A result holds at most {} bytes.",
        client.session().root,
        client.session().limit
    );
    json!({
        "protocolVersion": revision,
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "tickwell", "version": env!("CARGO_PKG_VERSION")},
        "instructions": instructions,
    })
}

fn call(client: &mut Client, tool: &Tool, arguments: &Value) -> Value {
    let payload = arguments["content"].as_str().unwrap_or_default().as_bytes();
    let (texts, is_error) = match tool.request(arguments).and_then(|request| client.call(&request, payload)) {
        Ok(Reply { output, notes, has_failed, .. }) => {
            let mut texts = vec![String::from_utf8_lossy(&output).into_owned(), notes.join("\n")];
            texts.retain(|text| !text.is_empty());
            texts.extend(texts.is_empty().then(|| if tool.writes { "done" } else { "nothing found" }.into()));
            (texts, has_failed)
        }
        Err(error) => (vec![error.to_string()], true),
    };
    let content: Vec<_> = texts.iter().map(|text| json!({"type": "text", "text": text})).collect();
    json!({"content": content, "isError": is_error})
}
