//! Finds the hosts that a project's package managers and git use. No registry's name is built in: each comes from
//! the tool, or from a file of settings.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use serde_json::Value;
use url::{Position, Url};

use super::tools::Tools;
use crate::{model::Target, sys::disk};

/// For each tool.
pub const MAX_HOSTS: usize = 20;
const MAX_FILE: usize = 16 << 20;
/// Words on the lines that name a registry, in each package manager's settings and lock files.
const NPM_KEYS: &[&str] = &["registry", "resolved"];
const PYTHON_KEYS: &[&str] = &["index", "find-links", "-i ", "-f ", "url = ", "git+", "@ "];
const CARGO_KEYS: &[&str] = &["index", "registry", "git = "];
/// pip's default index, and the other host that has its files.
const PIP_DEFAULTS: &str = "from pip._internal.models.index import PyPI as it; print(it.simple_url, 'https://' + it.file_storage_domain)";

/// What one tool uses.
pub struct ToolHosts {
    pub tool: &'static str,
    /// Each with where it was found, which is never text from the project.
    pub hosts: Vec<(Target, String)>,
    /// Whether the tool's main registry is among them.
    pub is_complete: bool,
    /// Variables that pass_variable the user's own choice of registry into a run, which has another home.
    pub env: Vec<(&'static str, String)>,
}

#[derive(Default)]
pub struct ProjectSurvey {
    pub findings: Vec<ToolHosts>,
    /// The first git remote over HTTPS, and its path.
    pub forge: Option<(Target, String)>,
}

pub async fn survey(project: &Path, tools: &Tools) -> ProjectSurvey {
    let has = |names: &[&str]| names.iter().any(|name| project.join(name).exists());
    let mut survey = ProjectSurvey::default();
    if has(&["package.json"]) {
        let tool =
            [("pnpm", "pnpm-lock.yaml"), ("yarn", "yarn.lock")].into_iter().find(|(_, lock)| has(&[lock]));
        survey.findings.push(node(tool.map_or("npm", |(tool, _)| tool), project, tools).await);
    }
    if has(&["pyproject.toml", "requirements.txt", "setup.py", "Pipfile", "uv.lock"]) {
        survey.findings.push(python(project, tools).await);
    }
    if has(&["Cargo.toml"]) {
        survey.findings.push(cargo(project));
    }
    if has(&["go.mod"]) {
        let mut go = ToolHosts::new("go");
        let output = tools.ask("go", &["env", "GOPROXY"]).await.unwrap_or_default();
        go.is_complete = go.add(&output, "go env GOPROXY");
        go.pass_variable("GOPROXY", &output);
        survey.findings.push(go);
    }
    if has(&["pom.xml", "build.gradle", "build.gradle.kts", "Gemfile", "composer.json"]) {
        survey.findings.push(ToolHosts::new("Maven, Gradle, Bundler or Composer"));
    }
    if project.ancestors().any(|directory| directory.join(".git").exists()) {
        // This reads the repository's config, and runs nothing that it names.
        let output =
            tools.ask("git", &["-C", &project.to_string_lossy(), "--no-pager", "remote", "-v"]).await;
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
        survey.findings.push(git);
    }
    survey
}

async fn node(tool: &'static str, project: &Path, tools: &Tools) -> ToolHosts {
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
    found.is_complete = own.iter().any(|name| read(&project.join(name)).lines().any(is_main));
    let users = read(&env::home_dir().unwrap_or("/".into()).join(".npmrc"));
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
            found.pass_variable(variable, registry);
        }
    }
    found.add_files(project, &own, NPM_KEYS);
    found.add_files(project, &["package-lock.json", "yarn.lock"], &["resolved"]);
    found
}

async fn python(project: &Path, tools: &Tools) -> ToolHosts {
    let mut found = ToolHosts::new("pip and uv");
    let config = tools.ask("python3", &["-I", "-m", "pip", "config", "list"]).await.unwrap_or_default();
    found.add(&lines_with(&config.replace("\\n", " "), PYTHON_KEYS), "pip config");
    for name in ["UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL"] {
        found.add(&env::var(name).unwrap_or_default(), name);
    }
    // pip heeds the environment's, and else the last.
    let indexes = config.lines().filter_map(|line| line.split_once(".index-url="));
    if let Some((_, index)) = indexes.max_by_key(|(section, _)| *section == ":env:") {
        found.pass_variable("PIP_INDEX_URL", index);
    }
    for name in ["UV_DEFAULT_INDEX", "UV_INDEX_URL"] {
        found.pass_variable(name, &env::var(name).unwrap_or_default());
    }
    let uv = read(&directory("XDG_CONFIG_HOME", ".config").join("uv/uv.toml"));
    found.add(&lines_with(&uv, PYTHON_KEYS), "your uv.toml");
    let is_main = |line: &str| line.starts_with("-i ") || line.starts_with("--index-url");
    found.is_complete = config.contains(".index-url=")
        || read(&project.join("requirements.txt")).lines().any(is_main)
        || found.add(
            &tools.ask("python3", &["-I", "-c", PIP_DEFAULTS]).await.unwrap_or_default(),
            "pip's default",
        );
    let includes = |line: &str| line.starts_with("-r") || line.starts_with("--requirement");
    found.is_complete &= !read(&project.join("requirements.txt")).lines().any(includes);
    found.add_files(
        project,
        &["requirements.txt", "pyproject.toml", "uv.toml", "uv.lock", "Pipfile"],
        PYTHON_KEYS,
    );
    found
}

/// cargo is not run: it has no stable way to print its settings, and rustup may install a toolchain first.
fn cargo(project: &Path) -> ToolHosts {
    let mut found = ToolHosts::new("cargo");
    let home = directory("CARGO_HOME", ".cargo");
    let config = ["config.toml", "config"].map(|name| read(&home.join(name))).join("\n");
    found.add(&lines_with(&config, CARGO_KEYS), "your cargo config");
    let own = [".cargo/config.toml", ".cargo/config"];
    found.add_files(project, &own, CARGO_KEYS);
    let is_replaced = own
        .map(|name| read(&project.join(name)))
        .iter()
        .chain([&config])
        .any(|it| it.contains("replace-with"));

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
    found.add_files(project, &["Cargo.toml"], &["git = "]);
    found
}

impl ToolHosts {
    fn new(tool: &'static str) -> Self {
        Self { tool, hosts: Vec::new(), is_complete: false, env: Vec::new() }
    }

    /// `value` is from the user's own settings, and never from the project. Passwords are left behind.
    fn pass_variable(&mut self, variable: &'static str, value: &str) {
        let bare = |part: &str| {
            let word = part.trim_end_matches([',', '|']);
            let Ok(url) = word.parse::<Url>() else { return (!word.contains('@')).then(|| part.into()) };
            let place = &url[Position::BeforeHost..Position::AfterPath];
            Some(format!("{}://{place}{}", url.scheme(), &part[word.len()..]))
        };
        let value = value.trim().trim_matches(['"', '\'']);
        let value: Option<String> = value.split_inclusive([',', '|']).map(bare).collect();
        if let Some(value) = value
            && value.contains("://")
        {
            self.env.push((variable, value));
        }
    }

    /// Takes the host of each URL in `text`, and returns whether there was any.
    fn add(&mut self, text: &str, source: &str) -> bool {
        let words = text
            .split(|c: char| c.is_whitespace() || "\"',|=".contains(c))
            .filter(|word| word.contains("://"));
        let urls = words
            .filter_map(|word| word.trim_start_matches("sparse+").trim_start_matches("git+").parse().ok());
        let targets: Vec<_> = urls.filter_map(|url| target(&url)).collect();
        for target in &targets {
            // One more than is written, so that the policy can say that there are more.
            if self.hosts.len() <= MAX_HOSTS && self.hosts.iter().all(|(known, _)| known != target) {
                self.hosts.push((target.clone(), source.into()));
            }
        }
        !targets.is_empty()
    }

    fn add_files(&mut self, project: &Path, names: &[&'static str], keys: &[&str]) {
        for name in names {
            self.add(&lines_with(&read(&project.join(name)), keys), &format!("the project's {name}"));
        }
    }
}

/// The lines that are no comment, and have one of `keys` before their URL.
fn lines_with(text: &str, keys: &[&str]) -> String {
    let has_key = |line: &&str| {
        let start = line.split("://").next().unwrap_or_default().to_lowercase();
        let start = start.split('=').map(str::trim).collect::<Vec<_>>().join(" = ");
        !start.contains(['#', ';']) && keys.iter().any(|key| start.contains(key))
    };
    text.lines().filter(has_key).collect::<Vec<_>>().join("\n")
}

/// Empty for anything but a plain file, since a pipe would never end.
fn read(path: &Path) -> String {
    if !path.is_file() {
        return String::new();
    }
    String::from_utf8_lossy(&disk::read_limited(path, MAX_FILE).unwrap_or_default()).into()
}

fn directory(variable: &str, in_home: &str) -> PathBuf {
    env::var_os(variable).map_or_else(|| env::home_dir().unwrap_or("/".into()).join(in_home), PathBuf::from)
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

/// One host and one port. The rest of the URL, with any password, is left behind.
fn target(url: &Url) -> Option<Target> {
    let port = url.port_or_known_default().or((url.scheme() == "ssh").then_some(22))?;
    format!("{}:{port}", url.host_str()?).parse().ok()
}
