//! Reads the model and the tokens out of what is sent to a model's API, and what comes back. Pure.
//!
//! It knows Anthropic's Messages, OpenAI's Responses and Chat Completions, Gemini, Bedrock's Converse and Ollama. Their
//! fields have different names, so it need not know which of them it is reading.

use percent_encoding::percent_decode_str;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use crate::{
    model::{Usage, clip},
    policy::prices::Tier,
};

/// English takes about four, so an estimate errs on the high side.
const BYTES_IN_A_TOKEN: u64 = 3;
const MAX_NAME: usize = 200;

/// How the paths of calls to a model end.
const CALLS: [&str; 14] = [
    "/messages",
    "/complete",
    "/responses",
    "/responses/compact",
    "/completions",
    "/embeddings",
    ":generatecontent",
    ":streamgeneratecontent",
    ":rawpredict",
    ":streamrawpredict",
    "/invoke",
    "/invoke-with-response-stream",
    "/converse",
    "/converse-stream",
];
/// These are paid for, and their answers do not say how much.
const UNCOUNTABLE: [&str; 14] = [
    "/batches",
    ":batchgenerate",
    ":predict",
    "/batchpredictionjobs",
    "/async-invoke",
    "/model-invocation-job",
    "/v1/threads",
    "/v1/sessions",
    "/v1/fine_tuning",
    "/v1/evals",
    "/v1/images",
    "/v1/audio",
    "/v1/videos",
    "/v1/realtime",
];
/// Under these names a model's words and tool calls are streamed.
const TEXTS: [&str; 11] = [
    "response",
    "text",
    "content",
    "delta",
    "arguments",
    "partial_json",
    "thinking",
    "reasoning",
    "reasoning_content",
    "input",
    "refusal",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Endpoint {
    Call,
    Uncountable,
    /// It counts only if its answer turns out to be a model's.
    Other,
}

/// What a POST to `path` is.
pub fn endpoint(path: &str) -> Endpoint {
    let path = percent_decode_str(path).decode_utf8_lossy().to_lowercase();
    let path = path.trim_end_matches('/');
    if UNCOUNTABLE.iter().any(|part| path.contains(part)) {
        Endpoint::Uncountable
    } else if CALLS.iter().any(|end| path.ends_with(end)) && !path.contains("count-tokens") {
        Endpoint::Call
    } else {
        Endpoint::Other
    }
}

/// What a request says of its cost.
#[derive(Clone, Debug, Default)]
pub struct Asked {
    pub model: Option<String>,
    pub tier: Tier,
    pub bytes: u64,
    /// Whether the server adds a context that it has kept.
    pub continues: bool,
    /// Whether the model works on after the answer has ended.
    pub is_in_background: bool,
}

impl Asked {
    pub fn read(path: &str, body: &[u8]) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Fields {
            model: Option<String>,
            service_tier: Option<String>,
            speed: Option<String>,
            background: Option<bool>,
            previous_response_id: Option<IgnoredAny>,
            conversation: Option<IgnoredAny>,
            #[serde(rename = "cachedContent")]
            cached_content: Option<IgnoredAny>,
        }
        let fields: Fields = serde_json::from_slice(body).unwrap_or_default();
        // Gemini, Vertex and Bedrock have it in the path.
        let in_path = ["/models/", "/model/"].iter().find_map(|before| {
            let rest = path.split_once(before)?.1;
            let (name, _) = rest.rsplit_once(if *before == "/model/" { '/' } else { ':' })?;
            Some(percent_decode_str(name).decode_utf8_lossy().into_owned())
        });
        Self {
            model: in_path.or(fields.model).map(|name| clip(&name, MAX_NAME)),
            tier: match fields.speed.filter(|it| it != "standard").or(fields.service_tier).as_deref() {
                Some("priority" | "fast") => Tier::Priority,
                Some("ultrafast") => Tier::Ultrafast,
                _ => Tier::Standard,
            },
            bytes: body.len() as u64,
            continues: fields
                .previous_response_id
                .or(fields.conversation)
                .or(fields.cached_content)
                .is_some(),
            is_in_background: fields.background == Some(true),
        }
    }
}

/// What an answer has said so far. A stream repeats its counts as they grow, so the largest of each stands.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    pub model: Option<String>,
    /// With the tokens that were read from a cache or written to one, in the formats that count those within it.
    prompt: u64,
    read_within: u64,
    written_within: u64,
    read_apart: u64,
    written_apart: u64,
    pub written_for_an_hour: u64,
    output: u64,
    thinking_within: u64,
    thinking_apart: u64,
    /// Whether a count of the output has come since the answer's start.
    has_output_count: bool,
    pub is_finished: bool,
    is_error: bool,
    streamed_bytes: u64,
    /// Of whole items, which repeat what was streamed.
    item_bytes: u64,
}

impl Answer {
    /// Takes one event of a stream, or a whole body, which may have an event on each line.
    pub fn read(&mut self, json: &[u8]) {
        if json.trim_ascii() == b"[DONE]" {
            self.is_finished = true;
            return;
        }
        let mut values = serde_json::Deserializer::from_slice(json).into_iter();
        while let Some(value) = values.next() {
            match value {
                Ok(Value::Array(events)) => {
                    for event in &events {
                        self.read_event(event);
                    }
                }
                Ok(event) => self.read_event(&event),
                Err(_) => return self.skip(json.len() - values.byte_offset()),
            }
        }
    }

    /// For bytes that cannot be read, and may all be the model's words.
    pub fn skip(&mut self, bytes: usize) {
        self.streamed_bytes += bytes as u64;
    }

    fn read_event(&mut self, event: &Value) {
        let kind = event["type"].as_str().unwrap_or_default();
        let inner =
            [&event["response"], &event["message"]].into_iter().find(|it| it.is_object()).unwrap_or(event);
        if let Some(model) = inner["model"].as_str().or(inner["modelVersion"].as_str()) {
            self.model = Some(clip(model, MAX_NAME));
        }
        let is_start = matches!(kind, "message_start" | "response.created" | "response.in_progress");
        let reported = [&inner["usage"], &event["usage"], &inner["usageMetadata"]];
        let of_ollama = event.get("eval_count").or(event.get("prompt_eval_count")).map(|_| event);
        if let Some(usage) = reported.into_iter().find(|it| it.is_object()).or(of_ollama) {
            self.read_usage(usage);
            self.has_output_count |= !is_start && self.input() > 0;
        }
        let last = [
            "message_delta",
            "response.completed",
            "response.incomplete",
            "response.failed",
            "response.done",
        ];
        let has_reason = |list: &Value, name: &str| {
            list.as_array().is_some_and(|all| all.iter().any(|it| it[name].is_string()))
        };
        self.is_error |= matches!(kind, "error" | "response.failed") || event["error"].is_object();
        self.is_finished |= last.contains(&kind)
            || self.is_error
            || event["done"] == true
            || has_reason(&inner["candidates"], "finishReason")
            || has_reason(&event["choices"], "finish_reason");
        if kind == "response.output_item.done" {
            self.item_bytes += text_bytes(event, false);
        } else if !kind.starts_with("response.") || kind.ends_with(".delta") {
            self.streamed_bytes += text_bytes(event, false);
        }
    }

    fn read_usage(&mut self, usage: &Value) {
        // Anthropic lists each step, where it has compacted the context or asked a second model.
        let steps = usage["iterations"].as_array().map_or(&[][..], Vec::as_slice);
        let count_in = |usage: &Value, names: &[&str]| {
            let counts = names.iter().filter_map(|name| usage.pointer(name)?.as_f64());
            // No real count is near this, and sums of them cannot overflow.
            counts.sum::<f64>().min(1e12) as u64
        };
        let raise = |count: &mut u64, names: &[&str]| {
            let in_steps =
                steps.iter().map(|step| count_in(step, names)).fold(0, u64::saturating_add).min(1 << 40);
            *count = count_in(usage, names).max(in_steps).max(*count);
        };
        raise(
            &mut self.prompt,
            &["/input_tokens", "/inputTokens", "/promptTokenCount", "/toolUsePromptTokenCount"],
        );
        raise(&mut self.prompt, &["/prompt_tokens", "/prompt_eval_count"]);
        raise(&mut self.read_within, &["/input_tokens_details/cached_tokens", "/cachedContentTokenCount"]);
        raise(&mut self.read_within, &["/prompt_tokens_details/cached_tokens"]);
        raise(&mut self.written_within, &["/input_tokens_details/cache_write_tokens"]);
        raise(&mut self.written_within, &["/prompt_tokens_details/cache_write_tokens"]);
        // A gateway may add Anthropic's fields to a chat completion, whose prompt already has those tokens.
        if usage["prompt_tokens"].is_null() {
            raise(&mut self.read_apart, &["/cache_read_input_tokens", "/cacheReadInputTokens"]);
            raise(&mut self.written_apart, &["/cache_creation_input_tokens", "/cacheWriteInputTokens"]);
        }
        raise(&mut self.written_for_an_hour, &["/cache_creation/ephemeral_1h_input_tokens"]);
        raise(&mut self.output, &["/output_tokens", "/outputTokens", "/candidatesTokenCount"]);
        raise(&mut self.output, &["/completion_tokens", "/eval_count"]);
        raise(
            &mut self.thinking_within,
            &["/output_tokens_details/reasoning_tokens", "/output_tokens_details/thinking_tokens"],
        );
        raise(&mut self.thinking_within, &["/completion_tokens_details/reasoning_tokens"]);
        raise(&mut self.thinking_apart, &["/thoughtsTokenCount"]);
    }

    fn input(&self) -> u64 {
        self.prompt + self.read_apart + self.written_apart
    }

    /// Whether anything in it shows that a model is answering.
    pub fn is_a_models(&self) -> bool {
        self.input() > 0 || self.model.is_some() && self.streamed_bytes > 0
    }

    pub fn reported(&self) -> Usage {
        let output_tokens = self.output + self.thinking_apart;
        Usage {
            input_tokens: self.input(),
            cached_input_tokens: (self.read_within + self.read_apart).min(self.input()),
            cache_write_tokens: (self.written_within + self.written_apart).min(self.input()),
            output_tokens,
            thinking_tokens: (self.thinking_within + self.thinking_apart).min(output_tokens),
            ..Usage::default()
        }
    }

    /// What the call has used, now that no more of its answer will come. `context` is what the server may have kept.
    pub fn settled(&self, asked: &Asked, context: u64, is_whole: bool) -> Usage {
        let reported = self.reported();
        let words = self.streamed_bytes.max(self.item_bytes);
        let was_refused = self.is_error && words == 0;
        if self.has_output_count && (self.is_finished || is_whole) || was_refused {
            return reported;
        }
        let guessed_input =
            asked.bytes.div_ceil(BYTES_IN_A_TOKEN) + if asked.continues { context } else { 0 };
        Usage {
            input_tokens: if reported.input_tokens > 0 { reported.input_tokens } else { guessed_input },
            output_tokens: reported.output_tokens.max(words.div_ceil(BYTES_IN_A_TOKEN)),
            estimated: true,
            ..reported
        }
    }
}

/// `is_text` says whether a string here is the model's words.
fn text_bytes(value: &Value, is_text: bool) -> u64 {
    match value {
        Value::String(text) if is_text => text.len() as u64,
        Value::Array(items) => items.iter().map(|item| text_bytes(item, is_text)).sum(),
        Value::Object(fields) => {
            let of_field = |(name, value): (&String, &Value)| match name.as_str() {
                // Gemini's arguments of a tool.
                "args" => value.to_string().len() as u64,
                name => text_bytes(value, TEXTS.contains(&name)),
            };
            fields.iter().map(of_field).sum()
        }
        _ => 0,
    }
}
