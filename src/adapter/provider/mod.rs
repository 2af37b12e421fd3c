//! Bedrock, Vertex, Foundry and Azure: finds out which of them a run's CLI is told to use, and gives the run that
//! provider's variables, hosts and keys.

mod choices;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::LazyLock,
};

use serde::Deserialize;

pub use self::choices::{Choices, fits_any};
use super::Adapter;
use crate::{
    model::{
        CloudName, Credential, Env, HostPattern, NetworkRules, Origin, Provider, ProviderInputs, Rule,
        RunRequest, Scope, SensitiveInputs, Target, UsersLogin,
    },
    policy::parse,
};

/// Of one provider's regions, and of its URLs.
const MAX_PLACES: usize = 32;
/// The variables and settings by which the CLIs are sent to another server.
const BASE_URLS: [&str; 8] = [
    "ANTHROPIC_*BASE_URL",
    "OPENAI_BASE_URL",
    "GOOGLE_*_BASE_URL",
    "COPILOT_PROVIDER_BASE_URL",
    "openai_base_url",
    "chatgpt_base_url",
    "model_providers.*.base_url",
    "provider.*.options.baseURL",
];

static CLOUDS: LazyLock<BTreeMap<CloudName, Cloud>> = LazyLock::new(|| {
    parse::toml("clouds", include_bytes!("clouds.toml")).expect("the built-in clouds are valid")
});

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cloud {
    /// A provider's URL that is under one of these needs no `--allow-host`.
    domains: Vec<HostPattern>,
    /// The variables that get a warning if they are left out.
    pub heeded: Vec<String>,
    pass: Vec<String>,
    /// The file that has the region.
    pub config: Option<CloudFile>,
    // Without a key, the CLI signs in by itself with these, and must have them.
    sign_in_hosts: Vec<String>,
    pub secrets: Vec<String>,
    pub files: Vec<CloudFile>,
}

/// It is where `variable` says, or else at `path` in the user's home.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CloudFile {
    pub variable: Option<String>,
    pub path: Option<PathBuf>,
}

pub fn cloud_of(provider: &Provider) -> &'static Cloud {
    &CLOUDS[&provider.cloud]
}

/// The patterns of all the variables that can matter to `provider`.
pub fn variables_of(provider: &Provider) -> Vec<String> {
    let Cloud { heeded, pass, secrets, config, files, .. } = cloud_of(provider);
    let lists = [&provider.pass, &provider.keys, heeded, pass, secrets].into_iter().flatten().cloned();
    lists.chain(config.iter().chain(files).filter_map(|file| file.variable.clone())).collect()
}

/// What `adapter` says of providers, and the part of `request` that this concerns. `home` is for the user's own run.
pub fn inputs(adapter: &Adapter, request: &RunRequest, home: Option<&Path>) -> ProviderInputs {
    let caller_env = &request.caller_env;
    let mut patterns = adapter.provider_variables.clone();
    patterns.extend(adapter.providers.values().flat_map(variables_of));
    let mut offered = caller_env.clone();
    offered.0.retain(|name, value| !value.trim().is_empty() && fits_any(&patterns, name));
    ProviderInputs {
        providers: adapter.providers.clone(),
        replaced: adapter.default_provider.clone(),
        heeded: adapter.provider_variables.clone(),
        settings_in: adapter.settings_in.clone(),
        offered,
        home: home.map(Path::to_owned),
        ..ProviderInputs::default()
    }
}

/// Where the user's `path` is. It starts in their home, or with `${VARIABLE:-DIRECTORY}` as in a shell.
fn users_file(path: &str, caller_env: &Env, home: &Path) -> PathBuf {
    let Some((start, rest)) = path.strip_prefix("${").and_then(|path| path.split_once("}/")) else {
        return home.join(path);
    };
    let (variable, usual) = start.split_once(":-").unwrap_or((start, ""));
    home.join(caller_env.get(variable).filter(|moved| !moved.is_empty()).unwrap_or(usual)).join(rest)
}

/// Tells the keeper where the user may have chosen a provider, and where their login would be.
pub fn add_users_files(adapter: &Adapter, caller_env: &Env, home: &Path, values: &mut SensitiveInputs) {
    let find = |path: &String| users_file(path, caller_env, home);
    values.providers.settings = adapter.provider_settings.iter().map(find).collect();
    values.login = adapter.subscription.clone().map(|subscription| UsersLogin {
        path: find(&subscription.file),
        subscription,
        plain_url: None,
    });
}

/// Lets `login` go to the gateway that the user has chosen, as it would outside.
pub fn follow_gateway(login: &mut UsersLogin, choices: &Choices) {
    for (name, url) in choices.named(&login.subscription.url_in).take(MAX_PLACES) {
        match target_of(url) {
            Some((target, true)) => {
                login.subscription.hosts.extend(target.to_string().parse::<HostPattern>())
            }
            _ => login.plain_url = Some(name.into()),
        }
    }
}

/// The choices in a run's command and variables.
pub fn choices_of(command: &[String], values: &SensitiveInputs) -> Choices {
    let mut variables = values.providers.offered.clone();
    variables.0.extend(values.env.0.clone());
    Choices::new(&variables, command, &values.providers.settings_in)
}

pub fn chosen(inputs: &ProviderInputs, choices: &Choices) -> Vec<(String, Provider)> {
    let chosen = inputs.providers.iter().filter(|(_, provider)| choices.meet_any(&provider.when));
    chosen.map(|(name, provider)| (name.clone(), provider.clone())).collect()
}

/// Gives a run of `adapter` what its providers need, and leaves their keys in its environment for the caller to take
/// out. A second call adds only what further `choices` bring.
pub fn open(adapter: &str, choices: &Choices, rules: &mut NetworkRules, values: &mut SensitiveInputs) {
    let origin = Origin::Adapter(adapter.into());
    for (_, provider) in chosen(&values.providers, choices) {
        close_default(&origin, rules, values);
        let cloud = cloud_of(&provider);
        pass(&[&provider.when[..], &provider.pass, &cloud.pass, &provider.keys].concat(), choices, values);

        let regions = regions(&provider, choices);
        let mut allowed = in_regions(&provider.hosts, &regions);
        let (mut gateways, mut is_plain_http) = (Vec::new(), false);
        for (name, url) in choices.named(&provider.url_in).take(MAX_PLACES) {
            let Some((target, is_secure)) = target_of(url) else { continue };
            if cloud.domains.iter().any(|domain| domain.matches(&target.host, target.port)) {
                allowed.extend(target.to_string().parse::<HostPattern>());
            // A setting with dots in its name may be another provider's.
            } else if !name.contains('.') {
                gateways.extend(target.to_string().parse::<HostPattern>());
                is_plain_http |= !is_secure;
            }
        }
        // The proxy never puts a real value in plain HTTP.
        if values.providers.holds_keys && !is_plain_http {
            for key in &provider.keys {
                hold(key, [&allowed[..], &gateways].concat(), &origin, rules);
            }
        }
        meter(allowed.iter().chain(&gateways).cloned(), &origin, rules);
        if must_sign_in(&provider, choices, rules, values) {
            allowed.extend(in_regions(&cloud.sign_in_hosts, &regions));
        }
        for value in allowed {
            if values.providers.may_add_hosts && !rules.allow.iter().any(|rule| rule.value == value) {
                rules.allow.push(Rule { value, origin: origin.clone() });
            }
        }
    }
}

/// Meters each server that a setting names as the CLI's model.
pub fn meter_base_urls(adapter: &str, choices: &Choices, rules: &mut NetworkRules) {
    let names = BASE_URLS.map(String::from);
    let targets = choices.named(&names).filter_map(|(_, url)| target_of(url)).take(MAX_PLACES);
    meter(
        targets.filter_map(|(target, _)| target.to_string().parse().ok()),
        &Origin::Adapter(adapter.into()),
        rules,
    );
}

fn meter(hosts: impl Iterator<Item = HostPattern>, origin: &Origin, rules: &mut NetworkRules) {
    for value in hosts {
        if !rules.meter.iter().any(|rule| rule.value == value) {
            rules.meter.push(Rule { value, origin: origin.clone() });
        }
    }
}

/// False if the CLI has a key for `provider`, or is told to send none.
pub fn must_sign_in(
    provider: &Provider,
    choices: &Choices,
    rules: &NetworkRules,
    values: &SensitiveInputs,
) -> bool {
    let is_key =
        |it: &Credential| provider.keys.contains(&it.env) && values.credentials.get(&it.name).is_some();
    let has_key = choices.named(&provider.keys).next().is_some() || rules.credentials.iter().any(is_key);
    !has_key && !choices.meet_any(&provider.skip_sign_in)
}

/// Adds the variables that fit `patterns` to the run's environment, unless it has them.
pub fn pass(patterns: &[String], choices: &Choices, values: &mut SensitiveInputs) {
    for (name, value) in choices.named(patterns) {
        let is_variable = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if is_variable && values.env.get(name).is_none() {
            values.env.set(name, value);
            values.sensitive.push(name.into());
        }
    }
}

/// Takes away what the adapter gave the run for the API of the CLI's maker.
fn close_default(origin: &Origin, rules: &mut NetworkRules, values: &mut SensitiveInputs) {
    let replaced = &values.providers.replaced;
    rules.allow.retain(|rule| rule.origin != *origin || !replaced.contains(&rule.value.to_string()));
    for credential in
        rules.credentials.extract_if(.., |it| it.origin == *origin && replaced.contains(&it.env))
    {
        values.credentials.0.remove(&credential.name);
        values.env.0.remove(&credential.env);
    }
}

/// Makes `key` a credential for `hosts`, unless a policy has said what it is for.
fn hold(key: &str, hosts: Vec<HostPattern>, origin: &Origin, rules: &mut NetworkRules) {
    match rules.credentials.iter_mut().find(|it| it.env == key || it.name == key) {
        Some(known) if known.origin == *origin => {
            let new: Vec<_> = hosts.into_iter().filter(|host| !known.scope.hosts.contains(host)).collect();
            known.scope.hosts.extend(new);
        }
        Some(_) => {}
        None => rules.credentials.push(Credential {
            name: key.into(),
            env: key.into(),
            origin: origin.clone(),
            scope: Scope { hosts, allow: "* /**".parse().into_iter().collect(), ..Scope::default() },
            bound: None,
        }),
    }
}

fn regions<'a>(provider: &'a Provider, choices: &'a Choices) -> BTreeSet<&'a str> {
    let mut regions: BTreeSet<_> = choices.named(&provider.region_in).map(|(_, value)| value).collect();
    if regions.is_empty() {
        regions.extend(provider.default_region.as_deref());
    }
    regions.extend(choices.named(&provider.more_regions_in).map(|(_, value)| value));
    // So that a region cannot make a host another one.
    regions.retain(|region| region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-'));
    regions.into_iter().take(MAX_PLACES).collect()
}

/// `{}` stands for each region. `REGION=HOST` is the host of one region alone.
fn in_regions(templates: &[String], regions: &BTreeSet<&str>) -> Vec<HostPattern> {
    let mut hosts = Vec::new();
    for template in templates {
        match template.split_once('=') {
            Some((region, host)) if regions.contains(region) => hosts.push(host.into()),
            Some(_) => {}
            None if template.contains("{}") => {
                hosts.extend(regions.iter().map(|region| template.replace("{}", region)));
            }
            None => hosts.push(template.clone()),
        }
    }
    hosts.iter().filter_map(|host| format!("{host}:443").parse().ok()).collect()
}

/// Where `url` leads, and whether that is by HTTPS.
fn target_of(url: &str) -> Option<(Target, bool)> {
    let url: url::Url = url.parse().ok()?;
    let target = Target { host: url.host_str()?.parse().ok()?, port: url.port_or_known_default()? };
    Some((target, url.scheme() == "https"))
}
