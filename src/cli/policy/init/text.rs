//! The starting policy's text. Of the project's own words, only parsed hosts and plain paths get into it. Pure.

use std::{collections::BTreeMap, path::Path};

use super::{
    hosts::{MAX_HOSTS, ToolHosts},
    survey::ProjectSurvey,
};
use crate::model::{Host, Target};

const HEAD: &str = "\
# A starting policy. Read it before you use it: a run can send data to every host that it allows, and a host from the
# project's own files was chosen by whoever wrote those. After a run, `pinfold policy suggest last` shows what it lacked.
";
const NETWORK: &str = "\
[network]
# A name that resolves to a private address also needs that address or its range here.
allow = [
";

const ENV: &str = "\
[env.set]
# A run gets the registries in your tools' own files. These variables also hold for whoever else uses this
# policy. If a URL has a token in its path, the run and whoever reads this file have it too.
";

/// `own` is where the policy will be.
pub fn policy(survey: &ProjectSurvey, own: &Path) -> String {
    let own = toml::Value::from(globset::escape(&own.to_string_lossy()));
    let files = format!("[files]\n# So that a run cannot widen the next one's policy.\nprotect = [{own}]\n");
    let notes = survey.notes.iter().map(|note| format!("# {note}"));
    let hosts: String =
        survey.findings.iter().flat_map(lines).chain(notes).map(|line| format!("    {line}\n")).collect();
    let forge = survey.forge.as_ref().map(|(host, path)| credential(host, path)).unwrap_or_default();
    // npm and pnpm share a variable.
    let variables: BTreeMap<_, _> = survey.findings.iter().flat_map(|finding| finding.env.clone()).collect();
    let set = |(name, value): (&&str, &String)| format!("{name} = {}\n", toml::Value::from(&**value));
    let env: String = variables.iter().map(set).collect();
    format!("{HEAD}\n{files}\n{NETWORK}{hosts}]\n\n{ENV}{env}{forge}")
}

fn lines(ToolHosts { tool, hosts, is_complete, .. }: &ToolHosts) -> Vec<String> {
    let line = |(target, source): &(Target, String)| {
        // To spell out an address is to open it, even one of this host's own.
        if matches!(target.host, Host::Address(_)) || target.host.is_localhost() {
            format!("# \"{target}\", # {tool}, from {source}; it may be private, so check it first")
        } else {
            format!("\"{target}\", # {tool}, from {source}")
        }
    };
    let mut lines: Vec<_> = hosts.iter().take(MAX_HOSTS).map(line).collect();
    if hosts.len() > MAX_HOSTS {
        lines.push(format!("# {tool}: more hosts were found than these {MAX_HOSTS}"));
    }
    if !is_complete {
        lines.push(format!("# {tool}: could not tell all of its hosts; add them here"));
    }
    lines
}

fn credential(host: &Target, path: &str) -> String {
    let is_plain =
        path.len() <= 200 && path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-~".contains(c));
    let path = if is_plain { path.trim_end_matches('/') } else { "/OWNER/REPOSITORY.git" };
    // git-lfs adds the suffix to a remote that lacks it.
    let lfs = format!("{}.git", path.trim_end_matches(".git"));
    format!(
        "\n\
         # To let a run fetch this repository and push agent/*, Git LFS included, with a token that it never sees:\n\
         # [credentials.forge]\n\
         # env = \"FORGE_TOKEN\"\n\
         # hosts = [\"{host}\"]\n\
         # allow = [\"GET {path}/**\",\n\
         #     \"GET {lfs}/{{info/lfs,gitlab-lfs}}/**\", \"PUT {lfs}/{{info/lfs,gitlab-lfs}}/objects/**\",\n\
         #     \"POST {lfs}/info/lfs/objects/batch\", \"POST {lfs}/info/lfs/**/verify\"]\n\
         # push = [\"refs/heads/agent/*\"]\n"
    )
}
