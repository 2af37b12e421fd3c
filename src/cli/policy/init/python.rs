//! Finds the hosts of pip, uv, Poetry, PDM and Pipenv.

use std::{
    collections::{HashSet, VecDeque},
    env,
    path::{Path, PathBuf},
};

use super::{
    hosts::{ToolHosts, directory, lines_with, read, without_comment},
    project::{Project, shown},
    tools::Tools,
};

const MANIFESTS: [&str; 8] = [
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "Pipfile",
    "Pipfile.lock",
    "uv.lock",
    "poetry.lock",
    "pdm.lock",
];
/// Words on the lines that name an index or a package's URL.
const KEYS: &[&str] = &["index", "find-links", "-i ", "-f ", "url = ", "git+", "@ "];
/// The keys that have such URLs below them.
const TABLES: &[&str] = &[
    "*index",
    "*index-url",
    "find-links",
    "source",
    "sources",
    "*dependencies",
    "dependency-groups",
    "requires",
    "packages",
    "dev-packages",
    "git",
    "file",
];
/// pip's default index, and the other host that has its files.
const PIP_DEFAULTS: &str = "from pip._internal.models.index import PyPI as it; print(it.simple_url, 'https://' + it.file_storage_domain)";

const MAX_INCLUDES: usize = 1000;

pub async fn survey(project: &Project, tools: &Tools) -> Option<ToolHosts> {
    let lists = project.filter(is_requirements);
    let has_manifest = !project.find(&MANIFESTS).is_empty();
    if lists.is_empty() && !has_manifest {
        return None;
    }
    let mut found = ToolHosts::new("pip and uv");
    let config = tools.ask("python3", &["-I", "-m", "pip", "config", "list"]).await.unwrap_or_default();
    found.add(&lines_with(&config.replace("\\n", " "), KEYS), "pip config");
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
    found.add(&lines_with(&uv, KEYS), "your uv.toml");
    let mut own = ToolHosts::new(found.tool);
    let all_name_an_index = add_requirements(&mut own, project, &lists);
    found.is_complete = config.contains(".index-url=")
        || (all_name_an_index && !has_manifest)
        || found.add(
            &tools.ask("python3", &["-I", "-c", PIP_DEFAULTS]).await.unwrap_or_default(),
            "pip's default",
        );
    for host in own.hosts {
        if found.hosts.iter().all(|(known, _)| *known != host.0) {
            found.hosts.push(host);
        }
    }
    found.add_values(project, &["pyproject.toml", "uv.toml", "pdm.toml", "Pipfile", "Pipfile.lock"], TABLES);
    found.add_lines(
        project,
        &["uv.lock", "poetry.lock", "pdm.lock", "pylock.toml"],
        &["url = ", "source = ", "git = "],
    );
    found.add_lines(
        project,
        &["setup.py", "setup.cfg", "tox.ini", "pip.conf"],
        &["index", "find-links", "git+", "@ "],
    );
    Some(found)
}

/// As in requirements-dev.txt, test_requirements.in, constraints.txt and requirements/base.txt.
fn is_requirements(path: &Path) -> bool {
    if !path.extension().is_some_and(|it| it == "txt" || it == "in" || it == "pip") {
        return false;
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.contains("requirements")
        || name.contains("constraints")
        || path.iter().any(|it| it == "requirements")
}

/// Follows `-r` and `-c`. Returns whether each file names its main index.
fn add_requirements(found: &mut ToolHosts, project: &Project, lists: &[&Path]) -> bool {
    let mut ahead: VecDeque<PathBuf> = lists.iter().map(PathBuf::from).collect();
    let (mut seen, mut includes, mut all_name_an_index) = (HashSet::new(), 0, true);
    while let Some(file) = ahead.pop_front() {
        if project.top.join(&file).canonicalize().is_ok_and(|real| !seen.insert(real)) {
            continue;
        }
        let text = project
            .read(&file)
            .lines()
            .map(without_comment)
            .collect::<Vec<_>>()
            .join("\n")
            .replace("\\\n", "");
        found.add_from(&text, &file);
        all_name_an_index &= text.lines().any(|line| option(line, "-i", "--index-url").is_some());
        let named = |line| option(line, "-r", "--requirement").or(option(line, "-c", "--constraint"));
        for name in text.lines().filter_map(named) {
            includes += 1;
            if name.contains("://") {
                project.note(format!("{} includes a URL, whose file may name more hosts", shown(&file)));
            } else if includes > MAX_INCLUDES {
                project.note(format!("only {MAX_INCLUDES} includes of requirements files were followed"));
            } else {
                ahead.push_back(file.with_file_name(name));
            }
        }
        if text
            .lines()
            .any(|line| line.contains("${") && line.trim_start().starts_with("-") && !line.contains('@'))
        {
            project
                .note(format!("{} has a variable in an option, which may name another host", shown(&file)));
        }
    }
    all_name_an_index
}

/// The value of an option, if `line` starts with it.
fn option<'a>(line: &'a str, short: &str, long: &str) -> Option<&'a str> {
    let line = line.trim();
    let value = line.strip_prefix(long).or(line.strip_prefix(short))?;
    Some(value.trim_start_matches('=').trim().trim_matches(['"', '\'']))
}
