//! The Model Context Protocol over a pair of streams: JSON-RPC, a message to a line.
//!
//! Since revision 2026-07-28 there is no handshake, and each request names its revision under `_meta`. A request
//! that names none is of an earlier one. The server keeps no state for either kind, so both can share a stream.

use std::io::{self, BufRead, Read, Write};

use serde_json::{Value, json};

use super::client::Client;
use super::tools::{TOOLS, Tool};
use crate::request::{Reply, Session};

/// Newest first. All but the first start with `initialize`, and do not differ in anything used here.
const REVISIONS: [&str; 5] = ["2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const REVISION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
const SERVER_KEY: &str = "io.modelcontextprotocol/serverInfo";
const LINE_BYTES: usize = 16 << 20;
const MOST_IN_A_BATCH: usize = 64;

const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;
const UNSUPPORTED_REVISION: i32 = -32022;

/// A JSON-RPC result, or an error object.
type Outcome = Result<Value, Value>;

fn error(code: i32, message: &str) -> Value {
    json!({"code": code, "message": message})
}

fn response(id: &Value, outcome: Outcome) -> Value {
    match outcome {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err(error) => json!({"jsonrpc": "2.0", "id": id, "error": error}),
    }
}

/// Answers `input` on `output` until the input ends.
pub fn serve_mcp(client: &mut Client, input: &mut dyn BufRead, output: &mut dyn Write) -> io::Result<()> {
    let unreadable = |code, message: &str| Some(response(&Value::Null, Err(error(code, message))));
    loop {
        let mut line = Vec::new();
        if Read::take(&mut *input, LINE_BYTES as u64).read_until(b'\n', &mut line)? == 0 {
            return Ok(());
        }
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        let response = match serde_json::from_slice(text) {
            _ if line.len() == LINE_BYTES && !line.ends_with(b"\n") => {
                input.skip_until(b'\n')?;
                unreadable(INVALID_REQUEST, &format!("a message is limited to {LINE_BYTES} bytes"))
            }
            _ if text.is_empty() => None,
            Ok(Value::Array(batch)) if (1..=MOST_IN_A_BATCH).contains(&batch.len()) => {
                let responses: Vec<_> = batch.iter().filter_map(|message| respond(client, message)).collect();
                (!responses.is_empty()).then_some(responses.into())
            }
            Ok(message) => respond(client, &message),
            Err(error) => unreadable(PARSE_ERROR, &format!("not JSON: {error}")),
        };
        if let Some(response) = response {
            output.write_all(format!("{response}\n").as_bytes())?;
            output.flush()?;
        }
    }
}

/// A notification or a response gets none.
fn respond(client: &mut Client, message: &Value) -> Option<Value> {
    let Some(method) = message["method"].as_str() else {
        let is_response = message.get("result").or(message.get("error")).is_some();
        let refusal = error(INVALID_REQUEST, "a request is an object with a `method`");
        return (!is_response).then(|| response(&message["id"], Err(refusal)));
    };
    Some(response(message.get("id")?, answer(client, method, &message["params"])))
}

/// Whether a request is of the revision that has no handshake.
fn is_stateless(method: &str, meta: &Value) -> Result<bool, Value> {
    match meta[REVISION_KEY].as_str() {
        _ if method == "initialize" => Ok(false),
        None if meta[REVISION_KEY].is_null() && method != "server/discover" => Ok(false),
        Some(requested) if !REVISIONS.contains(&requested) => Err(json!({
            "code": UNSUPPORTED_REVISION,
            "message": "that revision of the protocol is not supported",
            "data": {"supported": REVISIONS, "requested": requested},
        })),
        Some(requested) if meta[CAPABILITIES_KEY].is_object() => Ok(requested == REVISIONS[0]),
        _ => Err(error(INVALID_PARAMS, &format!("`_meta` needs `{REVISION_KEY}` and `{CAPABILITIES_KEY}`"))),
    }
}

fn answer(client: &mut Client, method: &str, params: &Value) -> Outcome {
    let is_stateless = is_stateless(method, &params["_meta"])?;
    let server = json!({"name": "tickwell", "version": env!("CARGO_PKG_VERSION")});
    let mut result = match method {
        "initialize" => {
            let asked = REVISIONS[1..].iter().find(|&&revision| params["protocolVersion"] == revision);
            let mut result = introduction(client.session());
            (result["protocolVersion"], result["serverInfo"]) =
                (json!(asked.unwrap_or(&REVISIONS[1])), server);
            return Ok(result);
        }
        "server/discover" => {
            let mut result = introduction(client.session());
            result["supportedVersions"] = json!(REVISIONS);
            result
        }
        "ping" if !is_stateless => json!({}),
        "tools/list" => {
            let offered = TOOLS.iter().filter(|tool| client.session().writable || !tool.writes());
            json!({"tools": offered.collect::<Vec<_>>()})
        }
        "tools/call" => {
            let unknown =
                || error(INVALID_PARAMS, &format!("no tool is named {:.80}", params["name"].to_string()));
            let tool = TOOLS.iter().find(|tool| params["name"] == tool.name).ok_or_else(unknown)?;
            call(client, tool, &params["arguments"])
        }
        _ => return Err(error(METHOD_NOT_FOUND, &format!("no method is named {method:.80}"))),
    };
    if is_stateless {
        (result["resultType"], result["_meta"]) = (json!("complete"), json!({SERVER_KEY: server}));
        if method != "tools/call" {
            // The server may be started again with other flags, and asking it costs nothing.
            (result["ttlMs"], result["cacheScope"]) = (json!(0), json!("private"));
        }
    }
    Ok(result)
}

fn introduction(Session { root, limit, .. }: &Session) -> Value {
    let instructions = format!(
        "A device's documents and code, under {root}. Start with context or grep, then follow links and backlinks. \
         A result holds at most {limit} bytes."
    );
    json!({"capabilities": {"tools": {}}, "instructions": instructions})
}

fn call(client: &mut Client, tool: &Tool, arguments: &Value) -> Value {
    let payload = arguments["content"].as_str().unwrap_or_default().as_bytes();
    let (texts, is_error) = match tool.request(arguments).and_then(|request| client.call(&request, payload)) {
        Ok(Reply { output, notes, has_failed, .. }) => {
            let mut texts = vec![String::from_utf8_lossy(&output).into_owned(), notes.join("\n")];
            texts.retain(|text| !text.is_empty());
            texts.extend(
                texts.is_empty().then(|| if tool.writes() { "done" } else { "nothing found" }.into()),
            );
            (texts, has_failed)
        }
        Err(error) => (vec![error.to_string()], true),
    };
    let content: Vec<_> = texts.iter().map(|text| json!({"type": "text", "text": text})).collect();
    json!({"content": content, "isError": is_error})
}
