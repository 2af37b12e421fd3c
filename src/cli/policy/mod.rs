//! `pinfold policy`.

mod init;

use std::path::PathBuf;

use super::{
    CommandResult, Failure,
    print::{self, OutputFormat, table, words},
    run::{self, Flags},
    why,
};
use crate::{
    client::Client,
    model::{Inspection, RunRequest, Setting, policy_schema},
    policy::{parse, srt},
    sys::disk,
};

#[derive(clap::Subcommand)]
pub enum PolicyCommand {
    /// Write a starting policy that allows the hosts which this project's package managers and git use
    Init(init::Args),
    /// Show what a run with these flags could use, and which policy layer each rule comes from
    Show {
        /// Answer for a run of this adapter or @AGENT [default: a plain command]
        adapter: Option<String>,
        #[command(flatten)]
        flags: Flags,
        #[command(flatten)]
        format: OutputFormat,
    },
    /// Say whether a run with these flags could use a path or reach a host, and which rule decides. Exits
    /// with 1 if the run could not
    Check {
        /// The path or host to check. A value is a path if it starts with /, . or ~, or exists in the
        /// workspace. Any other value is a host, whose port is 443 unless you give a port
        #[arg(value_name = "PATH|HOST")]
        subject: String,
        /// Answer for a run of this adapter or @AGENT [default: a plain command]
        adapter: Option<String>,
        #[command(flatten)]
        flags: Flags,
        #[command(flatten)]
        format: OutputFormat,
    },
    /// Print the smallest policy that allows what a run was denied. pinfold does not apply the policy
    Suggest(why::Args),
    /// Print a settings file of srt (sandbox-runtime) as a policy, and list the settings that have no
    /// equivalent
    Import {
        /// The settings file, such as ~/.srt-settings.json
        file: PathBuf,
    },
    /// Print the JSON Schema of a policy, for editors
    Schema,
}

pub async fn main(client: &Client, command: PolicyCommand) -> CommandResult {
    match command {
        PolicyCommand::Init(args) => init::main(args).await,
        PolicyCommand::Show { adapter, flags, format } => {
            format.report(&client.inspect(&request(client, flags, adapter).await?, None).await?, describe)?;
            Ok(0)
        }
        PolicyCommand::Check { subject, adapter, flags, format } => {
            let request = request(client, flags, adapter).await?;
            let first = subject.split('/').next().unwrap_or_default();
            let is_below = first != subject && !first.contains(['.', ':']);
            let is_path = subject.starts_with(['/', '.', '~'])
                || is_below
                || request
                    .workspace
                    .iter()
                    .chain([&request.cwd])
                    .any(|it| it.join(first).symlink_metadata().is_ok());
            let found =
                client.inspect(&request, Some((if is_path { "path" } else { "host" }, &subject))).await?;
            let denied = found.verdict.as_ref().is_none_or(|verdict| verdict.access == "deny");
            format.report(&found, |found| {
                found.verdict.iter().map(|it| format!("{} {}: {}", it.access, it.subject, it.rule)).collect()
            })?;
            Ok(denied.into())
        }
        PolicyCommand::Import { file } => {
            let name = file.to_string_lossy();
            let bytes = disk::read_limited(&file, parse::MAX_FILE)
                .map_err(|error| Failure::Usage(format!("cannot read {name}: {error}")))?;
            let imported = srt::import(parse::json_file(&name, &bytes)?);
            print::line(imported.policy.trim_end())?;
            for note in &imported.notes {
                print::say(note);
            }
            Ok(0)
        }
        PolicyCommand::Schema => {
            print::line(format!("{:#}", policy_schema().as_value()))?;
            Ok(0)
        }
        PolicyCommand::Suggest(why::Args { run, format }) => {
            let why = client.why(&run).await?;
            format.report(&why, |why| {
                why.policy.iter().flat_map(|policy| policy.lines().map(String::from)).collect()
            })?;
            if why.policy.is_none() && !format.json {
                print::say(format!(
                    "the run was denied nothing that a policy could add; `pinfold why {run}` says more"
                ));
            }
            Ok(0)
        }
    }
}

async fn request(client: &Client, flags: Flags, adapter: Option<String>) -> Result<RunRequest, Failure> {
    let (names_cwd, names_place) = (flags.names_cwd(), flags.names_place());
    let mut request = flags.request(client).await?;
    // A gateway does not have this directory.
    if client.is_remote() && request.source.is_none() && !names_place {
        request.cwd = PathBuf::new();
        request.source = Some(Default::default());
    }
    if let Some(adapter) = adapter {
        run::name(&mut request, adapter);
        if !client.is_remote() && request.source.is_none() {
            run::widen::to_repository(client, &mut request, names_cwd).await;
        }
    }
    Ok(request)
}

fn describe(found: &Inspection) -> Vec<String> {
    let starts_below = found.cwd != found.workspace && !found.cwd.as_os_str().is_empty();
    let mut lines = table::fields(vec![
        ("user", Some(found.user.clone())),
        ("workspace", Some(found.workspace.display().to_string())),
        ("cwd", starts_below.then(|| found.cwd.display().to_string())),
        ("sandbox", Some(found.sandbox.backend.clone())),
        ("gaps", words::list(&found.sandbox.gaps)),
    ]);
    let paths = |access: &str| {
        found
            .paths
            .iter()
            .filter(|path| path.value == access)
            .map(|path| vec![path.name.clone(), path.layer.clone()])
            .collect()
    };
    let with_values = |settings: &[Setting]| {
        settings.iter().map(|it| vec![it.name.clone(), it.value.clone(), it.layer.clone()]).collect()
    };
    let sections: [(String, Vec<Vec<String>>); 11] = [
        ("read-write".into(), paths("write")),
        ("read-only".into(), paths("read")),
        ("denied".into(), paths("deny")),
        ("denied or protected, but absent".into(), paths("absent")),
        ("devices".into(), paths("device")),
        (format!("hosts ({})", found.network_mode), with_values(&found.hosts)),
        ("credentials".into(), with_values(&found.credentials)),
        ("variables".into(), with_values(&found.variables)),
        ("limits".into(), with_values(&found.limits)),
        ("git".into(), with_values(&found.git)),
        ("checkpoint".into(), with_values(&found.checkpoint)),
    ];
    for (title, rows) in
        sections.into_iter().filter(|(title, rows)| !rows.is_empty() || title.starts_with("hosts"))
    {
        lines.extend([String::new(), title]);
        lines.extend(table::columns(&rows).into_iter().map(|row| format!("  {row}")));
    }
    lines.extend(found.warnings.iter().map(|warning| format!("warning: {warning}")));
    lines
}
