//! Bedrock, Vertex, Foundry and Azure: what a run gets when its CLI is told to use one.

use crate::support::*;

const BEDROCK: &str = "CLAUDE_CODE_USE_BEDROCK=1 AWS_REGION=eu-west-1";
const RUNTIME: &str = "bedrock-runtime.eu-west-1.amazonaws.com";

fn variables(line: &str) -> impl Iterator<Item = (&str, &str)> {
    line.split_whitespace().map(|pair| pair.split_once('=').unwrap())
}

/// A site whose every CLI is `sh` with the prompt as its script.
pub fn with_shells(before: &str) -> (Site, Cloud) {
    let site = Site::new();
    let cloud = Cloud::new(&site, 0);
    let program = site.script("cli/shell", "#!/bin/sh\nexec sh -c \"$(cat)\"");
    let mut config = format!("{}{before}\n", cloud.config);
    for name in ["claude", "codex", "gemini", "opencode", "copilot"] {
        config += &format!("[adapters.{name}]\nprogram = {program:?}\nstream = 'text'\n");
    }
    site.configure(&config);
    (site, cloud)
}

fn claude(site: &Site, env: &str, flags: &[&str], script: &str) -> Done {
    site.pinfold(&[&["run"], flags, &["claude", script]].concat()).envs(variables(env)).done()
}

#[test]
fn a_bearer_token_stays_outside_and_anthropic_is_out_of_reach() {
    let (site, cloud) = with_shells("");
    site.write("home/.aws/credentials", "real-file");
    let keys = "AWS_BEARER_TOKEN_BEDROCK=real-bearer AWS_SECRET_ACCESS_KEY=real-secret ANTHROPIC_API_KEY=real-default";
    let script = format!(
        "env; cat {}/.aws/credentials; curl -s https://{RUNTIME}/echo -H \"Authorization: Bearer $AWS_BEARER_TOKEN_BEDROCK\"; \
         curl -s https://api.anthropic.com/echo; true",
        site.home.display()
    );
    let done = claude(&site, &format!("{BEDROCK} {keys}"), &[], &script);
    assert_has(&done.out, "CLAUDE_CODE_USE_BEDROCK=1");
    assert!(!done.out.contains("real-") && !done.out.contains("ANTHROPIC_API_KEY"), "{}", done.out);
    assert!(!done.err.contains("does not get") && !done.err.contains("can read"), "{}", done.err);
    assert_eq!(cloud.seen(RUNTIME)[0]["key"], "Bearer real-bearer");
    assert!(cloud.seen("anthropic").is_empty());

    // Without the switch it is the other way round, and the user is told of the token.
    let done = claude(&site, &format!("CLAUDE_CODE_USE_BEDROCK=0 AWS_REGION=eu-west-1 {keys}"), &[], &script);
    assert_has(&done.err, "the run does not get AWS_BEARER_TOKEN_BEDROCK, which");
    assert_eq!([cloud.seen(RUNTIME).len(), cloud.seen("anthropic").len()], [1, 1]);
}

#[test]
fn a_secret_that_must_be_inside_comes_with_a_warning() {
    let (site, cloud) = with_shells("");
    let keys =
        "AWS_ACCESS_KEY_ID=id AWS_SECRET_ACCESS_KEY=real-secret AWS_CONTAINER_AUTHORIZATION_TOKEN=other";
    let done = claude(&site, &format!("{BEDROCK} {keys}"), &[], "echo $AWS_SECRET_ACCESS_KEY");
    assert_has(&done.out, "real-secret");
    assert_has(&done.err, "the agent can read AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, since");
    assert_has(&done.err, "the run does not get AWS_CONTAINER_AUTHORIZATION_TOKEN, which");
    assert_has(claude(&site, BEDROCK, &[], "true").err, "found no credential for bedrock");

    // A profile has the region too.
    site.write(
        "home/.aws/config",
        "\u{feff}[profile work]\r\n# region = us-west-2\r\nregion = eu-west-1\r\n",
    );
    site.write("home/.aws/credentials", "real-file\n");
    site.write("home/.aws/sso/cache/a.json", "real-cache\n");
    let profile = "CLAUDE_CODE_USE_BEDROCK=1 AWS_PROFILE=work";
    let script =
        format!("cat $AWS_SHARED_CREDENTIALS_FILE ~/.aws/sso/cache/*; curl -s https://{RUNTIME}/echo; true");
    let done = claude(&site, profile, &[], &script);
    assert_has(&done.out, "real-file\nreal-cache\n");
    assert_has(
        &done.err,
        &format!("the agent can read the credentials in {:?}", site.home.join(".aws/credentials")),
    );
    assert_eq!(cloud.seen(RUNTIME).len(), 1);

    let done = claude(&site, profile, &["--deny", "~/.aws"], &script);
    assert!(!done.out.contains("real-"), "{}", done.out);
    assert_has(&done.err, "since the request denies it");
}

#[test]
fn each_cli_may_reach_the_provider_that_it_is_told_to_use() {
    let (site, _cloud) = with_shells("");
    let azure = "model_providers.az={base_url='https://mine.openai.azure.com/openai/v1'}";
    let cases: [(&str, &str, &[&str], &str); 13] = [
        ("claude", "CLAUDE_CODE_USE_BEDROCK=true", &[], "bedrock-runtime.us-east-1.amazonaws.com"),
        (
            "claude",
            "CLAUDE_CODE_USE_MANTLE=1 AWS_DEFAULT_REGION=eu-west-1",
            &[],
            "bedrock-mantle.eu-west-1.api.aws",
        ),
        ("claude", "CLAUDE_CODE_USE_VERTEX=1 CLOUD_ML_REGION=global", &[], "aiplatform.googleapis.com"),
        ("claude", "CLAUDE_CODE_USE_VERTEX=1 CLOUD_ML_REGION=eu", &[], "aiplatform.eu.rep.googleapis.com"),
        (
            "claude",
            "CLAUDE_CODE_USE_VERTEX=1 VERTEX_REGION_CLAUDE_X=asia-east1",
            &[],
            "asia-east1-aiplatform.googleapis.com",
        ),
        (
            "claude",
            "CLAUDE_CODE_USE_FOUNDRY=1 ANTHROPIC_FOUNDRY_BASE_URL=https://b.services.ai.azure.com/x",
            &[],
            "b.services.ai.azure.com",
        ),
        (
            "claude",
            "",
            &["--settings", r#"{"env": {"CLAUDE_CODE_USE_VERTEX": "1"}}"#],
            "us-east5-aiplatform.googleapis.com",
        ),
        (
            "codex",
            "AWS_REGION=eu-west-1",
            &["-c", "model_provider=amazon-bedrock"],
            "bedrock-mantle.eu-west-1.api.aws",
        ),
        ("codex", "", &["-c", azure], "mine.openai.azure.com"),
        (
            "gemini",
            "GOOGLE_GENAI_USE_VERTEXAI=true GOOGLE_CLOUD_LOCATION=us-west1",
            &[],
            "us-west1-aiplatform.googleapis.com",
        ),
        ("opencode", "AWS_REGION=eu-west-1", &["-m", "amazon-bedrock/x"], RUNTIME),
        ("opencode", "AZURE_RESOURCE_NAME=mine", &[], "mine.openai.azure.com"),
        (
            "copilot",
            "COPILOT_PROVIDER_BASE_URL=https://mine.openai.azure.com/v1",
            &[],
            "mine.openai.azure.com",
        ),
    ];
    site.cli(&["status"]).ok();
    let access = |adapter: &str, env: &str, args: &[&str], host: &str| {
        let env: serde_json::Map<_, _> =
            variables(env).map(|(name, value)| (name.into(), value.into())).collect();
        let body = serde_json::json!({"adapter": adapter, "args": args, "callerEnv": env, "cwd": site.ws});
        site.post(&format!("/api/policy?host={host}"), body).json(200)["verdict"]["access"].clone()
    };
    for (adapter, env, args, host) in cases {
        assert_eq!(access(adapter, env, args, host), "allow", "{adapter} {env} {args:?}");
        assert_eq!(access(adapter, "", &[], host), "deny", "{adapter} {host}");
    }
    // Another region is not allowed, nor is a gateway, and a prompt chooses nothing.
    let gateway = format!("{BEDROCK} ANTHROPIC_BEDROCK_BASE_URL=https://ok.test");
    assert_eq!(access("claude", &gateway, &[], "ok.test"), "deny");
    assert_eq!(access("claude", BEDROCK, &[], "bedrock-runtime.us-east-1.amazonaws.com"), "deny");
    assert_eq!(
        access("claude", "AWS_REGION=eu-west-1", &["-c", "CLAUDE_CODE_USE_BEDROCK=1"], RUNTIME),
        "deny"
    );
}

#[test]
fn the_users_own_settings_can_choose_the_provider() {
    let (site, cloud) = with_shells("");
    let env = r#""CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1", "AWS_BEARER_TOKEN_BEDROCK": "real-bearer""#;
    site.write("home/.claude/settings.json", format!("{{\"env\": {{{env}}}}}"));
    let script = format!(
        "env; cat ~/.claude/settings.json; curl -s https://{RUNTIME}/echo -H \"Authorization: Bearer $AWS_BEARER_TOKEN_BEDROCK\"; true"
    );
    let out = claude(&site, "", &[], &script).ok();
    assert!(!out.contains("real-"), "{out}");
    assert_eq!(cloud.seen(RUNTIME)[0]["key"], "Bearer real-bearer");
    claude(&site, "ANTHROPIC_API_KEY=dummy", &["--settings", "none"], &script).ok();
    assert_eq!(cloud.seen(RUNTIME).len(), 1);

    let azure = "[model_providers.azure]\nbase_url = 'https://mine.openai.azure.com/v1'\nenv_key = 'AZURE_OPENAI_API_KEY'";
    site.write("outside/codex/config.toml", format!("model_provider = 'azure' # mine\r\n{azure}"));
    let mut codex = site.pinfold(&[
        "run",
        "codex",
        "curl -s https://mine.openai.azure.com/echo -H \"api-key: $AZURE_OPENAI_API_KEY\"",
    ]);
    let done =
        codex.env("CODEX_HOME", site.outside.join("codex")).env("AZURE_OPENAI_API_KEY", "real-azure").done();
    assert_eq!((&*done.err, done.out.contains("real-")), ("", false));
    assert_eq!(cloud.seen("azure")[0]["key"], "real-azure");
}

#[test]
fn a_caller_who_is_held_to_the_admins_policies_gains_no_host_and_no_file() {
    let (site, cloud) = with_shells("callers.default.policies = []");
    let named = site.write("outside/named", "real-file");
    let script = format!("env; cat {named}; curl -s https://{RUNTIME}/echo; true");
    let done = claude(&site, &format!("{BEDROCK} AWS_SHARED_CREDENTIALS_FILE={named}"), &[], &script);
    assert_has(&done.out, "CLAUDE_CODE_USE_BEDROCK=1");
    assert!(!done.out.contains("real-file") && cloud.seen("").is_empty(), "{}", done.out);
    assert_has(&done.err, "the run does not get AWS_SHARED_CREDENTIALS_FILE");
}
