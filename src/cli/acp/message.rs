//! One JSON-RPC message. What it carries is passed on as it was written, and nothing else of its line is.

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

/// With images in it.
pub const MAX_MESSAGE: usize = 64 << 20;

pub const NOT_PARSED: i32 = -32700;
pub const NO_SUCH_METHOD: i32 = -32601;
pub const INVALID_PARAMS: i32 = -32602;
pub const INTERNAL_ERROR: i32 = -32603;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Message {
    jsonrpc: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub params: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "even_if_null")]
    pub result: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Box<RawValue>>,
}

fn even_if_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

impl Message {
    pub fn parse(line: &[u8]) -> Option<Self> {
        // serde would read a struct from an array too.
        if !line.trim_ascii_start().starts_with(b"{") {
            return None;
        }
        serde_json::from_slice::<Self>(line).ok().filter(|it| it.method.is_some() || it.id.is_some())
    }

    pub fn failure(id: Value, code: i32, reason: &str) -> Self {
        let error = to_raw_value(&json!({"code": code, "message": format!("pinfold: {reason}")})).ok();
        Self { jsonrpc: "2.0".into(), id: Some(id), error, ..Self::default() }
    }

    pub fn to_line(&self) -> Vec<u8> {
        let mut line = serde_json::to_vec(self).expect("a message is plain data");
        // It can only be white space here, and some readers would begin another message after it.
        line.retain(|byte| *byte != b'\r');
        line.push(b'\n');
        line
    }
}

/// The fields of `T` that `part` has, or the defaults if they are of another type.
pub fn peek<'a, T: Deserialize<'a> + Default>(part: &'a Option<Box<RawValue>>) -> T {
    part.as_ref().and_then(|part| serde_json::from_str(part.get()).ok()).unwrap_or_default()
}

/// A part that cannot be read becomes `null`, so that it cannot pass unchanged.
pub fn edit(part: &mut Option<Box<RawValue>>, change: impl FnOnce(&mut Value)) {
    if part.is_some() {
        let mut value = peek(part);
        change(&mut value);
        *part = to_raw_value(&value).ok();
    }
}
