//! A real CLI at a cloud provider, with the catalogue's own hosts.

use super::rig::Cli;
use crate::support::*;

/// Copies out every process's environment, and each file of the run's that has a secret or a placeholder.
pub const DUMP: &str = "cat /proc/[0-9]*/environ > dump; \
                        grep -rahE -D skip 'rea[l]-(key|access|refresh|id)|pinfold_placeholde[r]' $HOME $TMPDIR >> dump; echo dumped";

/// A site on which `cli` has its built-in hosts, all of which are the mock.
pub fn in_the_cloud(cli: &Cli, backend: &str) -> (Site, Cloud, Model) {
    let site = Site::new();
    let model = Model::new(&site, &["--command", DUMP]);
    let cloud = Cloud::new(&site, model.port);
    let Cli { name, program, .. } = cli;
    site.configure(&format!(
        "{}backend = '{backend}'\n[adapters.{name}]\nprogram = {program:?}",
        cloud.config
    ));
    (site, cloud, model)
}

pub fn works_at_each_of_its_providers(cli: &Cli) {
    let azure = "model_providers.az={name='az',base_url='https://mine.openai.azure.com/openai/v1',env_key='AZURE_OPENAI_API_KEY'}";
    // The variables and the arguments, and then the URL of the model and what it is sent.
    let cases: &[(&str, &[&str], &str, &str)] = match cli.name {
        "claude" => &[
            (
                "CLAUDE_CODE_USE_BEDROCK=1 AWS_REGION=eu-west-1 AWS_BEARER_TOKEN_BEDROCK=real-key ANTHROPIC_API_KEY=other",
                &[],
                "bedrock-runtime.eu-west-1.amazonaws.com/model",
                "Bearer real-key",
            ),
            (
                "CLAUDE_CODE_USE_BEDROCK=1 AWS_PROFILE=work",
                &[],
                "bedrock-runtime.eu-west-1.amazonaws.com/model",
                "AWS4-HMAC-SHA256 Credential=WORK/",
            ),
            (
                "CLAUDE_CODE_USE_VERTEX=1 CLOUD_ML_REGION=europe-west1 ANTHROPIC_VERTEX_PROJECT_ID=p",
                &[],
                "europe-west1-aiplatform.googleapis.com/v1/projects/p/",
                "Bearer signed-in",
            ),
            (
                "CLAUDE_CODE_USE_FOUNDRY=1 ANTHROPIC_FOUNDRY_RESOURCE=mine ANTHROPIC_FOUNDRY_API_KEY=real-key",
                &[],
                "mine.services.ai.azure.com/anthropic/v1/messages",
                "real-key",
            ),
        ],
        "codex" => &[
            (
                "AWS_REGION=eu-west-1 AWS_BEARER_TOKEN_BEDROCK=real-key",
                &["-c", "model_provider=amazon-bedrock"],
                "bedrock-mantle.eu-west-1.api.aws/openai/v1/responses",
                "Bearer real-key",
            ),
            (
                "AZURE_OPENAI_API_KEY=real-key",
                &["-c", "model_provider=az", "-c", azure],
                "mine.openai.azure.com/openai/v1/responses",
                "Bearer real-key",
            ),
        ],
        "gemini" => &[(
            "GOOGLE_GENAI_USE_VERTEXAI=true GOOGLE_API_KEY=real-key",
            &[],
            "aiplatform.googleapis.com",
            "real-key",
        )],
        "opencode" => &[(
            "GOOGLE_CLOUD_PROJECT=p GOOGLE_CLOUD_LOCATION=europe-west1",
            &["-m", "google-vertex-anthropic/claude-sonnet-4-6@default"],
            "europe-west1-aiplatform.googleapis.com/v1/projects/p/",
            "Bearer signed-in",
        )],
        _ => &[(
            "COPILOT_PROVIDER_TYPE=azure COPILOT_PROVIDER_BASE_URL=https://mine.openai.azure.com COPILOT_PROVIDER_API_KEY=real-key",
            &[],
            "mine.openai.azure.com",
            "real-key",
        )],
    };
    for (variables, args, url, key) in cases {
        println!("with {variables}");
        let (site, cloud, _model) = in_the_cloud(cli, "bwrap");
        site.write("home/.aws/config", "[profile work]\nregion = eu-west-1\n");
        site.write(
            "home/.aws/credentials",
            "[work]\naws_access_key_id = WORK\naws_secret_access_key = secret\n",
        );
        let signed_in =
            r#"{"type": "authorized_user", "client_id": "c", "client_secret": "s", "refresh_token": "r"}"#;
        site.write("home/.config/gcloud/application_default_credentials.json", signed_in);
        let model: &[&str] = if args.contains(&"-m") { &[] } else { &["--model", cli.model] };
        let mut run = site.pinfold(&[&["run"], model, &[cli.name, "go", "--"], args].concat());
        run.envs(variables.split(' ').map(|pair| pair.split_once('=').unwrap()));
        // So that no library asks a metadata server.
        run.env("AWS_EC2_METADATA_DISABLED", "true").env("METADATA_SERVER_DETECTION", "none");
        assert_has(run.env("PATH", std::env::var("PATH").unwrap()).done().ok(), "MOCK DONE");
        assert!(
            cloud.seen(url).len() >= 2 && cloud.seen("api.anthropic.com").is_empty(),
            "{:?}",
            cloud.seen("")
        );
        assert_has(cloud.seen(url).last().unwrap()["key"].as_str().unwrap(), key);
        assert_has(site.files_with(&site.ws, "PINFOLD_RUN_ID"), "dump");
        assert_eq!(site.files_with(&site.root, "real-key"), "");
    }
}
