//! Finds the hosts that a project's package managers and git use. No registry's name is built in: each comes from
//! the tool, or from a file of settings.

use std::{fs, path::Path};

use serde_json::Value;
use url::Url;

use super::{
    hosts::{ToolHosts, directory, in_home, lines_with, read, target},
    jvm,
    project::{Project, shown},
    python,
    tools::Tools,
};
use crate::model::Target;

/// Words on the lines that name a registry, in the user's settings.
const CARGO_KEYS: &[&str] = &["index", "registry", "git = "];
/// The ecosystems whose hosts pinfold cannot find, each with the files that show it.
const OTHERS: [(&str, &[&str]); 21] = [
    ("Bundler", &["Gemfile", "*.gemspec"]),
    ("Composer", &["composer.json"]),
    ("NuGet", &["*.csproj", "*.fsproj", "*.vbproj", "packages.config"]),
    ("conda", &["environment.yml", "environment.yaml", "conda-lock.yml", "pixi.toml"]),
    ("Deno", &["deno.json", "deno.jsonc"]),
    ("Swift", &["Package.swift"]),
    ("CocoaPods", &["Podfile"]),
    ("pub", &["pubspec.yaml"]),
    ("Hex", &["mix.exs", "rebar.config", "gleam.toml"]),
    ("sbt", &["build.sbt"]),
    ("Clojure", &["deps.edn", "project.clj"]),
    ("Cabal or Stack", &["*.cabal", "stack.yaml"]),
    ("opam", &["*.opam"]),
    ("CPAN", &["cpanfile"]),
    ("renv", &["renv.lock"]),
    ("Conan or vcpkg", &["conanfile.txt", "conanfile.py", "vcpkg.json"]),
    ("Bazel", &["MODULE.bazel", "WORKSPACE", "WORKSPACE.bazel"]),
    ("Zig", &["build.zig.zon"]),
    ("Nix", &["flake.nix"]),
    ("Terraform", &["*.tf"]),
    ("Helm", &["Chart.yaml"]),
];

#[derive(Default)]
pub struct ProjectSurvey {
    pub findings: Vec<ToolHosts>,
    /// The first git remote over HTTPS, and its path.
    pub forge: Option<(Target, String)>,
    /// Why the policy may lack a host.
    pub notes: Vec<String>,
}

pub async fn survey(top: &Path, tools: &Tools) -> ProjectSurvey {
    let project = Project::list(top);
    let has = |names: &[&str]| !project.find(names).is_empty();
    let mut survey = ProjectSurvey::default();
    for (tool, names) in OTHERS {
        if let Some(file) = project.find(names).first() {
            project.note(format!(
                "{tool}: pinfold cannot find the hosts for {}; add them yourself",
                shown(file)
            ));
        }
    }
    if has(&["package.json", "package-lock.json", "pnpm-lock.yaml", "yarn.lock"]) {
        survey.findings.extend(node_tools(&project, tools).await);
    }
    survey.findings.extend(python::survey(&project, tools).await);
    if has(&["Cargo.toml"]) {
        survey.findings.push(cargo(&project));
    }
    if has(&["go.mod", "go.work"]) {
        let mut go = ToolHosts::new("go");
        let output = tools.ask("go", &["env", "GOPROXY"]).await.unwrap_or_default();
        go.is_complete = go.add(&output, "go env GOPROXY");
        go.pass_variable("GOPROXY", &output);
        survey.findings.push(go);
    }
    survey.findings.extend(jvm::survey(&project, tools).await);
    if top.ancestors().any(|directory| directory.join(".git").exists()) {
        // This reads the repository's config, and runs nothing that it names.
        let output = tools.ask("git", &["-C", &top.to_string_lossy(), "--no-pager", "remote", "-v"]).await;
        let mut git = ToolHosts { is_complete: output.is_some(), ..ToolHosts::new("git") };
        for url in output
            .iter()
            .flat_map(|output| output.lines())
            .filter_map(|line| remote(line.split_whitespace().nth(1)?))
        {
            git.add(url.as_str(), "git remote -v");
            let forge =
                target(&url).filter(|_| url.scheme() == "https").map(|host| (host, url.path().into()));
            survey.forge = survey.forge.or(forge);
        }
        git.add_lines(&project, &[".gitmodules"], &["url = "]);
        survey.findings.push(git);
    }
    survey.notes = project.into_notes();
    survey
}

/// One finding for each package manager that has a lock file, or else npm's.
async fn node_tools(project: &Project, tools: &Tools) -> Vec<ToolHosts> {
    let mut findings = Vec::new();
    for (tool, lock) in [("pnpm", "pnpm-lock.yaml"), ("yarn", "yarn.lock"), ("npm", "package-lock.json")] {
        if !project.find(&[lock]).is_empty() || (tool == "npm" && findings.is_empty()) {
            findings.push(node(tool, project, tools).await);
        }
    }
    if let Some(found) = findings.first_mut() {
        found.add_lines(project, &[".npmrc", ".yarnrc", ".yarnrc.yml", "pnpm-workspace.yaml"], &["registry"]);
        found.add_values(project, &["bunfig.toml"], &["registry", "scopes"]);
        found.add_values(project, &["package-lock.json", "npm-shrinkwrap.json"], &["resolved"]);
        found.add_lines(project, &["yarn.lock", "pnpm-lock.yaml"], &["resolved", "resolution", "tarball"]);
        found.add_lines(project, &["bun.lock"], &["[\""]);
        found.add_values(project, &["package.json"], &["*ependencies", "overrides", "resolutions"]);
    }
    findings
}

async fn node(tool: &'static str, project: &Project, tools: &Tools) -> ToolHosts {
    let mut found = ToolHosts::new(tool);
    let output = match tool {
        "npm" => tools.ask(tool, &["config", "list", "--json"]).await,
        _ => tools.ask(tool, &["config", "get", "registry"]).await,
    };
    let mut output = output.unwrap_or_default();
    let mut variable = if tool == "yarn" { "YARN_REGISTRY" } else { "npm_config_registry" };
    if tool == "yarn" && !output.contains("://") {
        variable = "YARN_NPM_REGISTRY_SERVER";
        output = tools.ask(tool, &["config", "get", "npmRegistryServer"]).await.unwrap_or_default();
    }
    let settings: Value = output.parse().unwrap_or_default();
    let scoped = settings.as_object().into_iter().flatten().filter(|(key, _)| key.ends_with(":registry"));
    let source = format!("{tool} config");
    for url in scoped.filter_map(|(_, url)| url.as_str()) {
        found.add(url, &source);
    }

    let is_main = |line: &str| line.starts_with("registry") || line.starts_with("npmRegistryServer");
    let own = [".npmrc", ".yarnrc", ".yarnrc.yml"];
    let mut choosers = project.find(&own);
    choosers.retain(|file| project.read(file).lines().map(str::trim_start).any(is_main));
    let is_at_top = |file: &&Path| file.iter().count() == 1;
    found.is_complete = choosers.iter().any(is_at_top);
    let users = read(&in_home(".npmrc"));
    let registries = [
        (settings["registry"].as_str().or(settings.is_null().then_some(&output)), &*source),
        // npm will not print a URL that has a password in it.
        (
            users.lines().find(|line| is_main(line)).and_then(|line| Some(line.split_once('=')?.1)),
            "your .npmrc",
        ),
    ];
    for (registry, source) in registries.into_iter().filter_map(|(it, source)| Some((it?, source))) {
        if !found.is_complete && found.add(registry, source) {
            found.is_complete = true;
            match choosers.first() {
                None => found.pass_variable(variable, registry),
                Some(file) => project.note(format!(
                    "{variable} is not set, since it would override the registry in {}; a package without such a file uses {tool}'s default",
                    shown(file)
                )),
            }
        }
    }
    found
}

/// cargo is not run: it has no stable way to print its settings, and rustup may install a toolchain first.
fn cargo(project: &Project) -> ToolHosts {
    let mut found = ToolHosts::new("cargo");
    let home = directory("CARGO_HOME", ".cargo");
    let config = ["config.toml", "config"].map(|name| read(&home.join(name))).join("\n");
    found.add(&lines_with(&config, CARGO_KEYS), "your cargo config");
    let own = [".cargo/config.toml", ".cargo/config"];
    found.add_values(project, &own, &["index", "registry", "git"]);
    let is_replaced = config.contains("replace-with")
        || own.iter().any(|name| read(&project.top.join(name)).contains("replace-with"));

    // Each index that cargo has used is kept as HOST-HASH, and says where its crates are.
    let mut caches: Vec<_> =
        fs::read_dir(home.join("registry/index")).into_iter().flatten().flatten().collect();
    caches.sort_by_key(fs::DirEntry::file_name);
    for cache in caches {
        let name = cache.file_name().to_string_lossy().into_owned();
        let host = name.rsplit_once('-').unwrap_or_default().0;
        let config: Value = read(&cache.path().join("config.json")).parse().unwrap_or_default();
        let is_known = found.hosts.iter().any(|(known, _)| known.host.to_string() == host);
        let Some(crates) = config["dl"].as_str().filter(|_| is_known || !is_replaced) else { continue };
        if !is_known {
            found.add(&format!("https://{host}"), "cargo's cache");
        }
        found.is_complete |= found.add(crates, "cargo's cache");
    }
    found.add_values(project, &["Cargo.toml"], &["git"]);
    found.add_lines(project, &["Cargo.lock"], &["source = \"git+"]);
    found
}

/// A URL, or ssh's `USER@HOST:PATH`.
fn remote(text: &str) -> Option<Url> {
    if text.contains("://") {
        return text.parse().ok();
    }
    let (host, path) =
        text.split_once(':').filter(|(host, path)| !host.contains('/') && !path.starts_with(':'))?;
    format!("ssh://{host}/{path}").parse().ok()
}
