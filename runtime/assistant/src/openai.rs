//! OpenAI's chat completions, over the assistant. The client keeps the conversation, and none of it is stored.
//!
//! A web page can make its browser send requests to loopback. So anything that a browser marks as coming from a page is
//! refused, a body must be declared as JSON, and without a key the host must be named as loopback, which stops a page
//! that points its own name here. No response allows another origin to read it.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::TcpListener;
use std::time::SystemTime;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use tickwell_control::http::{self, Connection, Head, Refusal};
use tickwell_fs::{Address, Client, Session};

use crate::client::ask;
use crate::protocol::{Answer, Event, Exchange, History, Question};

/// What the model is called here. A request may call it anything.
const MODEL: &str = "tickwell";
const MOST_STOPS: usize = 16;
/// Parameters that would change the answer if they were honoured. They are refused unless they ask for nothing.
const UNSUPPORTED: [&str; 7] =
    ["tools", "functions", "logprobs", "logit_bias", "frequency_penalty", "presence_penalty", "audio"];

/// How to serve.
#[derive(Clone)]
pub struct ChatOptions {
    /// The filesystem, with its assistant.
    pub address: Address,
    /// The only folder that answers come from.
    pub under: String,
    /// What clients must give as their API key.
    pub key: Option<String>,
    /// How many cores an answer uses.
    pub threads: usize,
}

#[derive(Deserialize)]
struct Chat {
    messages: Vec<Message>,
    stream: Option<bool>,
    max_tokens: Option<usize>,
    max_completion_tokens: Option<usize>,
    temperature: Option<f32>,
    top_p: Option<f32>,
    seed: Option<i64>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Deserialize)]
struct Message {
    role: String,
    #[serde(default)]
    content: Value,
}

fn invalid(why: impl ToString) -> Refusal {
    Refusal::new(400, why)
}

impl Message {
    fn text(&self) -> Result<String, Refusal> {
        let parts = match &self.content {
            Value::Array(parts) => parts.iter().map(|part| part["text"].as_str()).collect(),
            content => content.as_str().map(|text| vec![text]),
        };
        parts.map(|parts| parts.join("\n")).ok_or_else(|| invalid("the `content` of a message must be text"))
    }
}

impl Chat {
    fn get(&self, name: &str) -> &Value {
        self.rest.get(name).unwrap_or(&Value::Null)
    }

    fn check(&self) -> Result<(), Refusal> {
        let is_idle = |value: &Value| {
            [json!(null), json!(false), json!(0), json!(0.0), json!([]), json!({})].contains(value)
        };
        let is_other = |name: &str, usual: Value| !self.get(name).is_null() && *self.get(name) != usual;
        let mut unsupported = UNSUPPORTED.into_iter().filter(|name| !is_idle(self.get(name)));
        let others = [("n", json!(1)), ("response_format", json!({"type": "text"}))];
        if let Some(name) = unsupported
            .next()
            .or(others.into_iter().find_map(|(name, usual)| is_other(name, usual).then_some(name)))
        {
            return Err(invalid(format!("`{name}` is not supported; leave it out")));
        }
        let is_within = |value: Option<f32>, most| value.is_none_or(|value| (0.0..=most).contains(&value));
        if !is_within(self.temperature, 2.0)
            || !is_within(self.top_p, 1.0)
            || self.max_completion_tokens.or(self.max_tokens) == Some(0)
        {
            return Err(invalid(
                "`temperature` is from 0 to 2, `top_p` from 0 to 1, and `max_tokens` at least 1",
            ));
        }
        Ok(())
    }

    fn stop(&self) -> Result<Vec<String>, Refusal> {
        let stops = match self.get("stop") {
            Value::Null => &[],
            Value::Array(stops) => &stops[..],
            stop => std::slice::from_ref(stop),
        };
        let texts = stops.iter().map(|stop| stop.as_str().filter(|stop| !stop.is_empty()).map(String::from));
        let texts = texts.collect::<Option<Vec<_>>>().filter(|texts| texts.len() <= MOST_STOPS);
        texts.ok_or_else(|| {
            invalid(format!("`stop` is a text or a list of at most {MOST_STOPS}, none of them empty"))
        })
    }

    fn question(&self, threads: usize) -> Result<Question, Refusal> {
        self.check()?;
        let (mut instructions, mut exchanges, mut asked) = (Vec::new(), Vec::<Exchange>::new(), Vec::new());
        for message in &self.messages {
            match &*message.role {
                "system" | "developer" => instructions.push(message.text()?),
                "user" => asked.push(message.text()?),
                // A greeting before the first question is of no use to the model.
                "assistant" if asked.is_empty() && exchanges.is_empty() => {}
                "assistant" if !asked.is_empty() => {
                    exchanges.push(Exchange {
                        question: std::mem::take(&mut asked).join("\n\n"),
                        answer: message.text()?,
                    });
                }
                role => {
                    return Err(invalid(format!(
                        "a message of the role `{role:.40}` is not supported at that place"
                    )));
                }
            }
        }
        if asked.is_empty() {
            return Err(invalid("the last of the `messages` must be the user's"));
        }
        let usual = Question::default();
        Ok(Question {
            text: asked.join("\n\n"),
            under: ".".into(),
            history: History::Given { instructions: instructions.join("\n\n"), exchanges },
            max_tokens: self.max_completion_tokens.or(self.max_tokens).unwrap_or(usual.max_tokens),
            temperature: self.temperature.unwrap_or(usual.temperature),
            top_p: self.top_p.unwrap_or(usual.top_p),
            seed: self.seed.map_or_else(random, i64::cast_unsigned),
            stop: self.stop()?,
            threads,
            ..usual
        })
    }
}

fn random() -> u64 {
    RandomState::new().hash_one(())
}

/// Answers on `listener` for as long as the process lives. The filesystem's server must be running.
pub fn serve_chat(listener: &TcpListener, options: &ChatOptions) {
    http::serve(listener, |connection| route(connection, options), refuse);
}

fn refuse(connection: &mut Connection, Refusal(status, message): &Refusal) -> io::Result<()> {
    let kind = if *status < 500 { "invalid_request_error" } else { "server_error" };
    let error = json!({"error": {"message": message, "type": kind, "param": null, "code": null}}).to_string();
    if connection.is_streaming { connection.event(&error) } else { connection.respond(*status, &error) }
}

fn admit(head: &Head, key: Option<&str>) -> Result<(), Refusal> {
    head.refuse_web_pages()?;
    // Hashes are compared, so that the time tells nothing about the key.
    let given = head.get("authorization").and_then(|value| value.strip_prefix("Bearer ")).map(Sha256::digest);
    match key {
        Some(key) if given != Some(Sha256::digest(key)) => {
            Err(Refusal::new(401, "the API key is wrong or missing"))
        }
        None if !head.names_loopback() => {
            Err(Refusal::new(403, "a server with no API key must be addressed as localhost or 127.0.0.1"))
        }
        _ => Ok(()),
    }
}

fn route(connection: &mut Connection, options: &ChatOptions) -> Result<(), Refusal> {
    let head = connection.head()?;
    admit(&head, options.key.as_deref())?;
    let model = json!({"id": MODEL, "object": "model", "created": 0, "owned_by": "tickwell"});
    match (&*head.method, head.path.strip_prefix("/v1").unwrap_or(&head.path)) {
        ("GET", "/models") => {
            Ok(connection.respond(200, &json!({"object": "list", "data": [model]}).to_string())?)
        }
        ("GET", path) if path.strip_prefix("/models/") == Some(MODEL) => {
            Ok(connection.respond(200, &model.to_string())?)
        }
        ("POST", "/chat/completions") => {
            if !head
                .get("content-type")
                .is_some_and(|kind| kind.to_lowercase().starts_with("application/json"))
            {
                return Err(Refusal::new(415, "give the header Content-Type: application/json"));
            }
            let chat = serde_json::from_slice(&connection.body(&head)?);
            complete(
                connection,
                &chat.map_err(|error| invalid(format!("not a chat request: {error}")))?,
                options,
            )
        }
        _ => Err(Refusal::new(404, "there are only POST /v1/chat/completions and GET /v1/models")),
    }
}

fn complete(connection: &mut Connection, chat: &Chat, options: &ChatOptions) -> Result<(), Refusal> {
    let (question, streams) = (chat.question(options.threads)?, chat.stream == Some(true));
    let (id, created) = (
        format!("chatcmpl-{:016x}", random()),
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs()),
    );
    let object = if streams { "chat.completion.chunk" } else { "chat.completion" };
    let body = |choices: Value| json!({"id": id, "object": object, "created": created, "model": MODEL, "choices": choices});
    let chunk = |delta: Value, finish: Option<&str>| {
        body(json!([{"index": 0, "delta": delta, "finish_reason": finish}]))
    };
    let send = |connection: &mut Connection, text: &str| {
        if !connection.is_streaming {
            connection.event(&chunk(json!({"role": "assistant", "content": ""}), None).to_string())?;
        }
        if text.is_empty() {
            Ok(())
        } else {
            connection.event(&chunk(json!({"content": text}), None).to_string())
        }
    };
    let session = Session { root: options.under.clone(), ..Session::default() };
    let mut client =
        Client::brief(options.address.clone(), &session).map_err(|error| Refusal::new(500, error))?;
    let mut on_event = |event| match event {
        Event::Text(text) if streams && !text.is_empty() => send(connection, &text).is_ok(),
        _ => !connection.has_gone(),
    };
    let Answer {
        answer,
        quote,
        sources,
        warnings,
        is_cut,
        cached_tokens,
        computed_tokens,
        generated_tokens,
        ..
    } = ask(&mut client, &question, &mut on_event).map_err(invalid)?;

    let (finish, prompt_tokens) = (if is_cut { "length" } else { "stop" }, cached_tokens + computed_tokens);
    let usage = json!({
        "prompt_tokens": prompt_tokens, "completion_tokens": generated_tokens, "total_tokens": prompt_tokens + generated_tokens,
        "prompt_tokens_details": {"cached_tokens": cached_tokens},
    });
    let message = json!({"role": "assistant", "content": answer});
    let mut last = match streams {
        true => chunk(json!({}), Some(finish)),
        false => body(json!([{"index": 0, "message": message, "finish_reason": finish}])),
    };
    (last["quote"], last["sources"], last["warnings"]) = (json!(quote), json!(sources), json!(warnings));
    if !streams {
        last["usage"] = usage;
        return Ok(connection.respond(200, &last.to_string())?);
    }
    send(connection, "")?;
    connection.event(&last.to_string())?;
    if chat.get("stream_options")["include_usage"] == true {
        let mut counts = body(json!([]));
        counts["usage"] = usage;
        connection.event(&counts.to_string())?;
    }
    Ok(connection.event("[DONE]")?)
}
