//! The protocol's messages on standard input and output.

use std::cell::Cell;
use std::fs::File;
use std::io::{BufRead, Read, Write};
use std::os::fd::AsFd;
use std::rc::Rc;

use anyhow::{Context, Result};
use logging::LogError;
use serde_json::{Value, json};

const MESSAGE_LIMIT: u64 = 16 << 20;
const HEADER_LIMIT: u64 = 1024;

#[derive(Clone)]
pub struct Wire {
    last_number: Rc<Cell<u64>>,
    /// `Stdout` would write a header by itself, and so wake the editor twice.
    output: Rc<File>,
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            // For this one, null is an answer.
            fields.retain(|name, own| !own.is_null() || name == "dataId");
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

impl Wire {
    pub fn new() -> Result<Self> {
        let output = std::io::stdout().as_fd().try_clone_to_owned()?;
        Ok(Self { last_number: Rc::default(), output: Rc::new(output.into()) })
    }

    /// That the editor has gone shows at the end of its requests.
    fn send(&self, mut message: Value) {
        self.last_number.set(self.last_number.get() + 1);
        message["seq"] = self.last_number.get().into();
        drop_nulls(&mut message);
        let body = message.to_string();
        (&*self.output)
            .write_all(format!("Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes())
            .log_error("write to the editor");
    }

    pub fn event(&self, event: &str, body: Value) {
        self.send(json!({"type": "event", "event": event, "body": body}));
    }

    pub fn respond(&self, request: &Value, outcome: Result<Value>) {
        let message = outcome.as_ref().err().map(|error| format!("{error:#}"));
        self.send(json!({
            "type": "response",
            "request_seq": request["seq"].as_u64().unwrap_or(0),
            "command": request["command"].as_str().unwrap_or_default(),
            "success": message.is_none(),
            "message": message,
            "body": outcome.unwrap_or(json!({})),
        }));
    }
}

/// What is no JSON, or is too long, comes as null. It ends with the input.
pub fn requests() -> impl Iterator<Item = Value> {
    let mut input = std::io::stdin().lock();
    std::iter::from_fn(move || {
        let mut length = None;
        loop {
            let mut line = Vec::new();
            input.by_ref().take(HEADER_LIMIT).read_until(b'\n', &mut line).ok().filter(|&count| count > 0)?;
            match String::from_utf8_lossy(&line).trim().to_lowercase().rsplit_once("content-length:") {
                Some((_, number)) => length = number.trim().parse().ok(),
                None if line.trim_ascii().is_empty() => break,
                None => {}
            }
        }
        let (length, mut body) = (length.unwrap_or(0), Vec::new());
        let mut rest = input.by_ref().take(length);
        if length <= MESSAGE_LIMIT {
            rest.read_to_end(&mut body).map(drop)
        } else {
            std::io::copy(&mut rest, &mut std::io::sink()).map(drop)
        }
        .ok()?;
        Some(serde_json::from_slice(&body).unwrap_or_default())
    })
}

/// Reads the arguments that a request must have.
pub trait Fields {
    fn text(&self, name: &str) -> Result<&str>;
    fn number(&self, name: &str) -> Result<u64>;
    /// It may be missing.
    fn texts(&self, name: &str) -> Result<Vec<String>>;
}

impl Fields for Value {
    fn text(&self, name: &str) -> Result<&str> {
        self[name].as_str().with_context(|| format!("`{name}` must be a text"))
    }

    fn number(&self, name: &str) -> Result<u64> {
        self[name].as_u64().with_context(|| format!("`{name}` must be a number"))
    }

    fn texts(&self, name: &str) -> Result<Vec<String>> {
        let list = serde_json::from_value::<Option<_>>(self[name].clone());
        Ok(list.ok().with_context(|| format!("`{name}` must be a list of texts"))?.unwrap_or_default())
    }
}
