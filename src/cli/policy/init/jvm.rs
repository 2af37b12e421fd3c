//! Finds the hosts of Maven and Gradle. Neither is run, since a build file is code. Their default repositories are
//! read from their own jars.

use std::path::{Path, PathBuf};

use super::{
    hosts::{ToolHosts, directory, in_home, read},
    project::{Project, shown},
    tools::Tools,
};

/// Takes a directory, a pattern of jars in it, and a member's name. Prints the URLs in the first such member.
const URLS_IN_JAR: &str = r#"
import glob, re, sys, zipfile
top, pattern, member = sys.argv[1:]
for jar in map(zipfile.ZipFile, sorted(glob.glob(glob.escape(top) + '/' + pattern), reverse=True)):
    if member in jar.namelist():
        print(*re.findall(r'(?:<url>|\x00.)(https://[\w./-]+)', jar.read(member).decode('latin-1'), re.A | re.S))
        break
"#;
const SUPER_POM: &str = "org/apache/maven/model/pom-4.0.0.xml";
const GRADLE_REPOSITORIES: &str = "org/gradle/api/artifacts/ArtifactRepositoryContainer.class";
const GRADLE_PLUGINS: &str = "org/gradle/api/internal/artifacts/BaseRepositoryFactory.class";

pub async fn survey(project: &Project, tools: &Tools) -> Vec<ToolHosts> {
    let mut findings = Vec::new();
    if !project.find(&["pom.xml"]).is_empty() {
        findings.push(maven(project, tools).await);
    }
    let scripts = project.find(&["*.gradle", "*.gradle.kts"]);
    if !scripts.is_empty() {
        findings.push(gradle(project, tools, &scripts).await);
    }
    findings
}

async fn maven(project: &Project, tools: &Tools) -> ToolHosts {
    let mut found = ToolHosts::new("Maven");
    let central = urls_in_jar(tools, "mvn", in_home(".m2"), "maven-model-builder*.jar", SUPER_POM).await;
    found.is_complete = found.add(&central, "Maven's default");
    if found.add(&repositories(&read(&in_home(".m2/settings.xml"))).join(" "), "your settings.xml") {
        project.note("a run does not see your ~/.m2/settings.xml; put its mirrors and repositories in a file of the project's, and give Maven that with -s".into());
    }
    for file in project.find(&["pom.xml", "settings.xml"]) {
        let text = project.read(file);
        for url in repositories(&text) {
            let property = url.strip_prefix("${").and_then(|rest| rest.split_once('}'));
            let url = property.and_then(|(name, _)| elements(&text, name).next()).unwrap_or(&url);
            if !found.add_from(url, file) && !url.starts_with("file:") {
                project.note(format!("Maven: cannot tell the host of a repository in {}", shown(file)));
            }
        }
    }
    add_wrappers(&mut found, project, "maven-wrapper.properties");
    found
}

async fn gradle(project: &Project, tools: &Tools, scripts: &[&Path]) -> ToolHosts {
    let mut found = ToolHosts { is_complete: true, ..ToolHosts::new("Gradle") };
    let mut all = String::new();
    for file in scripts {
        let text = without_comments(&project.read(file));
        for block in blocks(&text, "repositories") {
            let named = ["url", "setUrl", "maven(", "ivy("].iter().any(|word| block.contains(word));
            let has_variable = block
                .lines()
                .any(|line| line.contains("url") && !line.contains("://") && !line.contains('/'));
            if (!found.add_from(block, file) && named) || has_variable {
                project.note(format!("Gradle: cannot tell the host of a repository in {}", shown(file)));
            }
            all += block;
        }
        let is_fetched = |line: &str| line.contains("version") || line.contains("alias");
        if blocks(&text, "plugins").iter().any(|block| block.lines().any(is_fetched)) {
            all += "gradlePluginPortal()";
        }
    }
    let home = directory("GRADLE_USER_HOME", ".gradle");
    for (call, member) in [
        ("mavenCentral()", GRADLE_REPOSITORIES),
        ("google()", GRADLE_REPOSITORIES),
        ("gradlePluginPortal()", GRADLE_PLUGINS),
    ] {
        if !all.contains(call) {
            continue;
        }
        let urls = urls_in_jar(tools, "gradle", home.clone(), "gradle-*.jar", member).await;
        let urls: Vec<_> =
            urls.split_whitespace().filter(|url| url.contains("google") == (call == "google()")).collect();
        found.is_complete &= found.add(&urls.join(" "), &format!("Gradle's {call}"));
        if member == GRADLE_PLUGINS {
            project.note("Gradle's plugin portal redirects to other hosts; `pinfold policy suggest last` lists them after a run".into());
        }
    }
    add_wrappers(&mut found, project, "gradle-wrapper.properties");
    found
}

/// From the installation that is on `PATH`, or else from one that a wrapper has put under `home`.
async fn urls_in_jar(tools: &Tools, program: &str, home: PathBuf, jars: &str, member: &str) -> String {
    let installed =
        tools.find(program).and_then(|path| Some(path.canonicalize().ok()?.parent()?.parent()?.to_owned()));
    let places = installed
        .map(|top| (top, "lib"))
        .into_iter()
        .chain([(home.clone(), "wrapper/dists/*/*/*/lib"), (home, "wrapper/dists/*/*/lib")]);
    for (top, library) in places.filter(|(top, _)| top.is_dir()) {
        for pattern in [format!("{library}/{jars}"), format!("{library}/plugins/{jars}")] {
            let arguments = ["-I", "-c", URLS_IN_JAR, &top.to_string_lossy(), &pattern, member];
            if let Some(urls) = tools.ask("python3", &arguments).await.filter(|urls| urls.contains("://")) {
                return urls;
            }
        }
    }
    String::new()
}

fn add_wrappers(found: &mut ToolHosts, project: &Project, name: &str) {
    for file in project.find(&[name]) {
        for line in project.read(file).lines().map(str::trim_start) {
            if line.starts_with("distributionUrl") || line.starts_with("wrapperUrl") {
                found.add_from(&line.replace('\\', ""), file);
            }
        }
    }
}

/// The URLs that a POM or a settings file fetches from. Where a project is published is not among them.
fn repositories(xml: &str) -> Vec<String> {
    let xml = without_spans(xml, "<!--", "-->");
    let lists =
        ["repositories", "pluginRepositories", "mirrors"].into_iter().flat_map(|name| elements(&xml, name));
    lists.flat_map(|list| elements(list, "url")).map(String::from).collect()
}

/// The content of each element with this name and no attributes.
fn elements<'a>(xml: &'a str, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let (start, end) = (format!("<{name}>"), format!("</{name}>"));
    let found: Vec<_> =
        xml.split(&start).skip(1).filter_map(|rest| Some(rest.split_once(&end)?.0.trim())).collect();
    found.into_iter()
}

fn without_spans(text: &str, start: &str, end: &str) -> String {
    let mut parts = text.split(start);
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |kept, part| kept + part.split_once(end).map_or("", |(_, rest)| rest))
}

/// A comment starts a word, unlike the slashes in a URL or a glob.
fn without_comments(script: &str) -> String {
    let spaced: String = script.lines().map(|line| format!(" {}\n", line.replace('\t', " "))).collect();
    let lines: Vec<_> = spaced.lines().map(|line| line.split(" //").next().unwrap_or_default()).collect();
    without_spans(&lines.join("\n"), " /*", "*/")
}

/// What is between the braces after each `name`.
fn blocks<'a>(script: &'a str, name: &str) -> Vec<&'a str> {
    let (mut blocks, mut rest) = (Vec::new(), script);
    while let Some((_, after)) = rest.split_once(name) {
        rest = after;
        let Some(inside) = after.trim_start().strip_prefix('{') else { continue };
        let mut depth = 1;
        let closes = |c: char| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            depth == 0
        };
        let (block, after) = inside.split_at(inside.find(closes).unwrap_or(inside.len()));
        blocks.push(block);
        rest = after;
    }
    blocks
}
