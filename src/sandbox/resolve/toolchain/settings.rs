//! Gives a run the user's settings for package managers, without those that hold a secret or name a program.

use std::path::{Path, PathBuf};

use super::{
    search::Search,
    settings_formats::{Format, Setting},
};
use crate::{model::fits_stars, sandbox::resolve::Seed, workspace::git_config::user::secret};

/// Of the settings that a warning names.
const MAX_NAMED: usize = 20;

struct SettingsFile {
    /// It names the file, or its directory if it ends with `_HOME`.
    variables: &'static [&'static str],
    /// Where the tool looks, from the home. The run gets the first.
    places: &'static [&'static str],
    format: Format,
    /// Patterns of the names that are kept. Outside a table, so is any switch or number.
    kept: &'static str,
}

const NPM: &str = "registry @*:registry save-prefix tag tag-version-prefix access scope before omit include loglevel \
    install-strategy audit-level replace-registry-host init-author-* init-license init-version init-type message \
    node-linker *hoist-pattern resolution-mode package-import-method save-workspace-protocol link-workspace-packages \
    minimum-release-age-exclude trust-policy *-built-dependencies registries/* version-tag-prefix";
const YARN: &str = "npmRegistryServer npmPublishRegistry npmScopes/*/npmRegistryServer npmScopes/*/npmPublishRegistry \
    nodeLinker nmMode nmHoistingLimits pnpMode defaultSemverRangePrefix checksumBehavior compressionLevel \
    npmMinimalAgeGate npmPreapprovedPackages npmPublishAccess unsafeHttpWhitelist supportedArchitectures/*";
/// uv has most of pip's.
const PYTHON: &str = "index index-url extra-index-url find-links trusted-host allow-insecure-host index-strategy \
    only-binary no-binary no-build-package no-binary-package constraint upgrade-strategy progress-bar format \
    root-user-action uploaded-prior-to exclude-newer exclude-newer-package/* resolution prerelease fork-strategy \
    add-bounds required-version python-preference python-downloads python-install-mirror";
const CARGO: &str = "alias/* source/* registries/*/index registries/*/protocol registry/default net/retry net/offline \
    net/git-fetch-with-cli http/timeout http/multiplexing http/low-speed-limit http/check-revoke build/jobs \
    build/target build/incremental build/rustflags build/rustdocflags target/*/rustflags profile/* resolver/* term/* \
    cargo-new/vcs future-incompat-report/*";
const GO: &str = "GOTOOLCHAIN GOPROXY GONOPROXY GOPRIVATE GOSUMDB GONOSUMDB GOINSECURE GOVCS GOFLAGS GOOS GOARCH \
    GOAMD64 GOARM GOARM64 GOEXPERIMENT GO111MODULE";
/// The settings that name certificate authorities, each with the variable that says the same.
const AUTHORITIES: [(&str, &str, &str); 3] = [
    (NPM, "cafile", "npm_config_cafile"),
    (PYTHON, "cert", "PIP_CERT"),
    (CARGO, "http/cainfo", "CARGO_HTTP_CAINFO"),
];
/// In a list of flags, these may name a program.
const PROGRAM_FLAGS: [&str; 7] = ["exec", "link", "plugin", "backend", "tool", "extld", "compiler"];

/// A tool reads either the file under `.config` or the one under `Library`, by its system.
const FILES: [SettingsFile; 12] = [
    file(&["NPM_CONFIG_USERCONFIG", "npm_config_userconfig"], &[".npmrc"], Format::Pairs, NPM),
    file(&[], &[".config/pnpm/rc"], Format::Pairs, NPM),
    file(&[], &["Library/Preferences/pnpm/rc"], Format::Pairs, NPM),
    file(&[], &[".config/pnpm/config.yaml"], Format::Yaml, NPM),
    file(&[], &["Library/Preferences/pnpm/config.yaml"], Format::Yaml, NPM),
    file(&[], &[".yarnrc"], Format::Words, NPM),
    file(&[], &[".yarnrc.yml"], Format::Yaml, YARN),
    // `pip config set` leaves the first alone.
    file(
        &["PIP_CONFIG_FILE"],
        &[".pip/pip.conf", ".config/pip/pip.conf", "Library/Application Support/pip/pip.conf"],
        Format::Ini,
        PYTHON,
    ),
    file(&["UV_CONFIG_FILE"], &[".config/uv/uv.toml"], Format::Toml, PYTHON),
    file(&["CARGO_HOME"], &[".cargo/config.toml", ".cargo/config"], Format::Toml, CARGO),
    file(&["GOENV"], &[".config/go/env"], Format::Pairs, GO),
    file(&["GOENV"], &["Library/Application Support/go/env"], Format::Pairs, GO),
];

const fn file(
    variables: &'static [&'static str],
    places: &'static [&'static str],
    format: Format,
    kept: &'static str,
) -> SettingsFile {
    SettingsFile { variables, places, format, kept }
}

impl Search<'_> {
    /// `home` is the private home. A caller who offers no home of their own, as an agent server, has no settings.
    pub fn settings(&mut self, home: &Path) {
        if self.offered.get("HOME").is_none() {
            return;
        }
        for file in &FILES {
            let (in_home, text) = (Path::new(file.places[0]), self.kept_settings(file));
            // An earlier run may have got settings that the user has since removed.
            if !text.is_empty() || home.join(Seed::record_of(in_home)).exists() {
                self.needs.seeds.push((in_home.into(), Seed::Settings(text)));
            }
        }
    }

    fn sources(&self, file: &SettingsFile) -> Vec<PathBuf> {
        let variable = file.variables.iter().find(|name| self.variable(name).is_some()).unwrap_or(&"");
        let source = |usual: &&str| {
            let place = self.place(variable, usual)?;
            Some(if variable.ends_with("_HOME") { place.join(Path::new(usual).file_name()?) } else { place })
        };
        let mut sources: Vec<_> = file.places.iter().filter_map(source).filter(|it| it.exists()).collect();
        // pip merges its files, and cargo prefers the older name.
        if file.format != Format::Ini {
            return Vec::from_iter(sources.pop());
        }
        sources
    }

    fn kept_settings(&mut self, file: &SettingsFile) -> String {
        let sources = self.sources(file);
        let Some(path) = sources.last() else { return String::new() };
        let text: String =
            sources.iter().filter_map(|path| self.read_or_warn(path)).map(|text| text + "\n").collect();
        let bare = String::from_utf8_lossy(&secret::without_user_info(text.as_bytes())).into_owned();
        let Some(settings) = file.format.parse(&bare) else {
            self.warn_of(path, "it is not valid TOML");
            return String::new();
        };
        let (kept, mut others): (Vec<_>, Vec<_>) =
            settings.into_iter().partition(|it| self.is_kept(file, it));
        others.retain(|setting| !self.name_authorities(file, setting));
        let mut left_out: Vec<_> = others.iter().map(|it| shown(&it.name)).collect();
        // `NPM_CONFIG_PREFIX` stands for it.
        left_out.retain(|name| *name != "prefix");
        left_out.dedup();
        if bare != text {
            left_out.insert(0, "the user and password in a URL");
        }
        if !left_out.is_empty() {
            let more = if left_out.len() > MAX_NAMED { " and more" } else { "" };
            left_out.truncate(MAX_NAMED);
            self.needs.warnings.push(format!(
                "the run gets {path:?} without {}{more}; pinfold leaves out what may be a secret, a proxy, a program, \
                 a path or a variable that the run lacks. Pass a setting or a variable with -e, or lend a token with \
                 [credentials]",
                left_out.join(", ")
            ));
        }
        Setting::text_of(&kept)
    }

    /// Has a variable say what `setting` does, if that names a file of authorities. Returns whether it did.
    fn name_authorities(&mut self, file: &SettingsFile, setting: &Setting) -> bool {
        let known = AUTHORITIES.iter().find(|(kept, name, _)| *kept == file.kept && *name == setting.name);
        let path = setting.value.as_ref().and_then(|value| self.path(value.trim_matches(['"', '\''])));
        let (Some((_, _, variable)), Some(path)) = (known, path) else { return false };
        self.point(variable, &path);
        true
    }

    fn is_kept(&self, file: &SettingsFile, setting: &Setting) -> bool {
        let Some(value) = setting.value.as_ref().and_then(|value| self.expand(value)) else { return false };
        let plain = |name: &str| name.to_ascii_lowercase().replace(['-', '_'], "");
        let name = plain(setting.name.trim_start_matches("pip/"));
        if file.kept.split(' ').any(|pattern| fits_stars(&plain(pattern), &name)) {
            let names_program =
                name.ends_with("flags") && PROGRAM_FLAGS.iter().any(|flag| value.contains(flag));
            // A password with a slash in it is not where a URL has one.
            let has_password =
                value.contains(':') && value.replace("/@", "").replace("git@", "").contains('@');
            let has_secret =
                secret::is_in_command(value.as_bytes()) || secret::is_in_text(setting.line.as_bytes());
            return !names_program && !has_password && !has_secret;
        }
        let value = value.trim_matches(['"', '\'']).to_ascii_lowercase();
        let is_switch = ["true", "false", "yes", "no", "on", "off"].contains(&&*value);
        (is_switch || value.parse::<u32>().is_ok())
            && !name.contains('/')
            && !["auth", "otp", "proxy"].iter().any(|end| name.ends_with(end))
            && !secret::is_in_command(format!("{}=", setting.name).as_bytes())
    }

    /// As the run's tool will read `value`. `None` if the run lacks a `${VARIABLE}` that has no default.
    fn expand(&self, value: &str) -> Option<String> {
        let mut parts = value.split("${");
        let mut expanded = String::from(parts.next()?);
        for part in parts {
            let (inside, rest) = part.split_once('}')?;
            let (name, default) = match inside.split_once(['-', '?']) {
                Some((name, default)) => (name.trim_end_matches(':'), Some(default)),
                None => (inside, None),
            };
            expanded += self.env.get(name).or(default)?;
            expanded += rest;
        }
        Some(expanded)
    }
}

/// A line that is no setting may be part of a key.
fn shown(name: &str) -> &str {
    let name = name.rsplit(':').next().unwrap_or_default();
    let is_plain = name.chars().all(|c| c.is_ascii_alphabetic() || "-_./".contains(c));
    if is_plain && (1..=40).contains(&name.len()) { name } else { "another setting" }
}
