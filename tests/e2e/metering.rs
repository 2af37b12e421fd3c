//! How the proxy counts the tokens in a model's answers.

use serde_json::{Value, json};

use crate::support::*;

const PRICES: &str =
    "[prices.m]\ninput = 1\ncached_input = 0.1\ncache_write = 2\noutput = 10\nthinking = 20\n";
const MESSAGES: &str = include_str!("../../fuzz/seeds/meter/messages");
const OLLAMA: &str = r#"{"model": "m", "response": "Hello", "done": false}
{"model": "m", "response": "", "done": true, "prompt_eval_count": 100, "eval_count": 20}
"#;

fn run(site: &Site, script: &str, limits: Value) -> Value {
    site.wait(&site.start_with(script, json!({"policy": {"network": Answers::network(), "limits": limits}})))
}

#[test]
fn each_format_and_coding_is_counted_at_its_prices_and_passes_unchanged() {
    let site = Site::new();
    site.configure(&(site.authority() + PRICES));
    site.serve(&[]);
    let model = Answers::new(&site, true);
    let all = json!({"inputTokens": 100, "cachedInputTokens": 60, "cacheWriteTokens": 30, "outputTokens": 20, "thinkingTokens": 5, "costUsd": 0.000326});
    let gemini = json!({"inputTokens": 100, "cachedInputTokens": 60, "outputTokens": 20, "thinkingTokens": 5, "costUsd": 0.000296});
    let bedrock = String::from_utf8_lossy(include_bytes!("../../fuzz/seeds/meter/bedrock"));
    let plain = json!({"inputTokens": 100, "cachedInputTokens": 0, "outputTokens": 20, "costUsd": 0.0003});
    for (path, reply, coding, usage) in [
        ("/v1/messages?beta=true", MESSAGES, "identity", &all),
        ("/v1/responses", include_str!("../../fuzz/seeds/meter/responses"), "gzip", &all),
        ("/v1/chat/completions", include_str!("../../fuzz/seeds/meter/chat"), "deflate", &all),
        (
            "/v1beta/models/m:streamGenerateContent",
            include_str!("../../fuzz/seeds/meter/gemini"),
            "gzip",
            &gemini,
        ),
        ("/model/m/converse-stream", &bedrock, "identity", &plain),
        ("/some/gateway", MESSAGES, "identity", &all),
        ("/api/generate", OLLAMA, "identity", &plain),
    ] {
        let ended =
            run(&site, &model.ask(path, json!({"reply": reply, "coding": coding})), json!({"cost": 1}));
        assert_eq!((outcome(&ended), &ended["usage"]), ("succeeded/exited".into(), usage), "{path}");
        assert_eq!(output_of(&site.events(ended["id"].as_str().unwrap())), reply.as_bytes(), "{path}");
    }
    assert!(!model.seen().concat().contains("zstd"));
    let refused = model.ask("/v1/messages", json!({"reply": MESSAGES, "status": 529}));
    let counting = model.ask("/v1/messages/count_tokens", json!({"reply": "{\"input_tokens\": 5}"}));
    assert_eq!(run(&site, &format!("{refused}; {counting}"), json!({}))["usage"], Value::Null);
    assert_eq!(
        site.wait(&site.start_with(
            &model.call(),
            json!({"policy": {"network": {"allow": ["ok.test"], "hosts": {"ok.test": "127.0.0.1"}}}})
        ))["usage"],
        Value::Null
    );
}

#[test]
fn an_answer_without_its_usage_is_estimated_and_a_stopped_run_keeps_what_it_used() {
    for site in Site::bwrap_and_landlock() {
        let model = Answers::new(&site, false);
        let words = format!("data: {}\n\n", json!({"choices": [{"delta": {"content": "w".repeat(3000)}}]}));
        let no_usage =
            model.ask("/v1/chat/completions", json!({"reply": words.clone() + "data: [DONE]\n\n"}));
        // In a tunnel, and without the proxy's variables.
        let hangs_up = model.ask("/v1/chat/completions", json!({"reply": words, "hang": 1}));
        let hangs_up =
            format!("{hangs_up} --noproxy '*' > out & until [ -s out ]; do sleep 0.01; done; kill $!");
        for script in [no_usage + " --proxytunnel", hangs_up] {
            let usage = &run(&site, &script, json!({}))["usage"];
            assert_eq!((&usage["outputTokens"], &usage["estimated"]), (&json!(1000), &json!(true)));
            assert!(usage["inputTokens"].as_u64() > Some(1000));
        }
        assert_has(site.cli(&["usage"]).ok(), "estimated");

        let start = MESSAGES.split_inclusive("\n\n").take(2).collect::<String>();
        let script = model.ask("/v1/messages", json!({"reply": start, "hang": 1}));
        let id = site.start_with(&script, json!({"policy": {"network": Answers::network()}}));
        site.up(&id);
        until("the live run has its usage", || site.show(&id)["usage"]["inputTokens"] == 100);
        assert_has(site.cli(&["why", &id]).ok(), "it has used 101 tokens");
        assert_eq!(site.get("/api/usage").json(200)["days"][0]["runs"], 3);
        let usage = &site.cli(&["stop", &id, "--json"]).json()["usage"];
        assert_eq!((&usage["outputTokens"], &usage["estimated"]), (&json!(2), &json!(true)));
        assert_has(site.get("/metrics").body, "pinfold_tokens_total{kind=\"output\"} 2002\n");
    }
}

#[test]
fn calls_on_a_websocket_are_counted_and_held_to_the_limit() {
    let site = Site::served(&[]);
    let model = Answers::new(&site, false);
    let done = json!({"type": "response.completed", "response": {"usage": {"input_tokens": 100, "output_tokens": 7}}});
    let message =
        json!({"type": "response.create", "model": "gpt-5", "reply": [{"type": "response.created"}, done]});
    let script = format!(
        "import socket, struct\ns = socket.create_connection(('ok.test', {})); f = s.makefile('rb')\n\
         s.sendall(b'GET /v1/responses HTTP/1.1\\r\\nHost: ok.test\\r\\nUpgrade: websocket\\r\\nConnection: Upgrade\\r\\n\
         Sec-WebSocket-Key: a\\r\\nSec-WebSocket-Extensions: permessage-deflate\\r\\n\\r\\n')\n\
         while f.readline().strip(): pass\nm = b'{message}'\n\
         for _ in range(10):\n s.sendall(struct.pack('>BBH', 0x81, 0xfe, len(m)) + b'\\1' * 4 + bytes(b ^ 1 for b in m)); f.read(260)",
        model.port
    );
    let ended =
        run(&site, &format!("{PYTHON} {}", site.write("ws/client.py", script)), json!({"tokens": 300}));
    assert_eq!((outcome(&ended), &ended["usage"]["inputTokens"]), ("failed/budget".into(), &json!(300)));
    assert_eq!(model.seen(), ["websocket None"; 3]);
}

#[test]
fn what_cannot_be_counted_ends_a_run_that_has_a_limit_and_marks_any_other() {
    let site = Site::served(&[]);
    let model = Answers::new(&site, false);
    for (path, body, limit, cause, is_sent) in [
        (
            "/v1/messages",
            json!({"model": "new", "reply": MESSAGES}),
            "cost",
            "add [prices.\\\"new\\\"]",
            false,
        ),
        ("/v1/messages/batches", json!({"reply": "{}"}), "tokens", "has no usage", false),
        ("/v1/responses", json!({"background": true, "reply": "{}"}), "tokens", "in the background", false),
        ("/v1/messages", json!({"coding": "zstd", "reply": "x"}), "tokens", "the coding zstd", true),
    ] {
        let (script, before) = (model.ask(path, body) + "; true", model.seen().len());
        let ended = run(&site, &script, json!({limit: 1000}));
        assert_eq!(
            (outcome(&ended), model.seen().len() > before),
            ("failed/budget".into(), is_sent),
            "{path}"
        );
        assert_has(ended["message"].to_string(), cause);
        let free = run(&site, &script, json!({}));
        assert_eq!(outcome(&free), "succeeded/exited");
        assert_eq!(free["usage"][if limit == "cost" { "unpriced" } else { "partial" }], true);
    }
    Site::unconfined().sh(&["--max-tokens=5"], "true").fails(125, "cannot be enforced with the sandbox off");
}

#[test]
fn an_adapters_base_url_is_metered_and_its_own_report_is_not_added() {
    let site = Site::with_claude("");
    site.write(
        "pf/policies/base.toml",
        "network = { allow = ['ok.test'], hosts = { 'ok.test' = '127.0.0.1' } }",
    );
    let model = Answers::new(&site, false);
    let env = json!({"ANTHROPIC_BASE_URL": format!("http://ok.test:{}", model.port)});
    let script = format!("init; {0} >&2; {0} >&2; result done 9", model.call());
    let ended = site.wait(&site.ask_claude(&script, json!({"env": env})));
    assert_eq!((&ended["usage"]["inputTokens"], &ended["usage"]["costUsd"]), (&json!(200), &json!(0.00081)));
    assert_eq!(site.wait(&site.ask_claude(&script, json!({})))["usage"]["costUsd"], 9.0);
}
