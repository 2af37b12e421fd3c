//! Builds a run's environment from empty. The keeper adds pinfold's own variables last.

use std::collections::BTreeSet;

use globset::{Glob, GlobSet};

use super::Layer;
use crate::model::{Env, GitInputs, Origin, SensitiveInputs};

pub const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// The kernel refuses a longer argument or `NAME=VALUE`.
pub const MAX_STRING: usize = 128 * 1024 - 1;

const MAX_VARIABLES: usize = 4096;
const MAX_GLOBS: usize = 16;
const MAX_GLOB: usize = 128;
/// In all of a run's layers.
const MAX_RUN_GLOBS: usize = 64;
/// The bytes of those globs times the bytes of the offered names, which bounds the time that matching takes.
const MAX_GLOB_WORK: usize = 10_000_000;

/// By these a tool finds its files. Passed as they are, they would lead a run to what it cannot read or write.
const FOR_TOOLS: &str = "HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME XDG_CACHE_HOME \
    MISE_DATA_DIR MISE_INSTALLS_DIR MISE_CONFIG_DIR MISE_STATE_DIR MISE_GLOBAL_CONFIG_FILE MISE_CONFIG_FILE MISE_ENV \
    MISE_TRUSTED_CONFIG_PATHS MISE_IGNORED_CONFIG_PATHS \
    ASDF_DIR ASDF_DATA_DIR ASDF_CONFIG_FILE ASDF_TOOL_VERSIONS_FILENAME ASDF_DEFAULT_TOOL_VERSIONS_FILENAME \
    PYENV_ROOT RBENV_ROOT NODENV_ROOT GOENV_ROOT JENV_ROOT NVM_DIR FNM_DIR VOLTA_HOME SDKMAN_DIR \
    UV_PYTHON_INSTALL_DIR UV_TOOL_DIR PIPX_HOME PYTHONUSERBASE GEM_HOME GEM_PATH COREPACK_HOME \
    NPM_CONFIG_PREFIX npm_config_prefix NPM_CONFIG_USERCONFIG npm_config_userconfig \
    PIP_CONFIG_FILE UV_CONFIG_FILE CARGO_HOME GOENV";

#[derive(Debug, thiserror::Error)]
pub enum EnvError {
    #[error("{0:?} is not a variable's name: it must not be empty, or contain = or a NUL byte")]
    Name(String),
    #[error("the value of {0} has a NUL byte in it, or is over 128 KiB; pass it in a file or on stdin")]
    Value(String),
    #[error(
        "a request may have {MAX_VARIABLES} variables, and a policy {MAX_GLOBS} patterns in env.pass that are more than NAME or PREFIX*, of {MAX_GLOB} bytes each"
    )]
    TooMany,
    #[error(
        "env.pass has too many patterns that are more than NAME or PREFIX*, for this many variables; a run takes {MAX_RUN_GLOBS} at most"
    )]
    TooManyGlobs,
    #[error("env.pass has a bad pattern: {0}")]
    Pattern(#[from] globset::Error),
}

pub fn check_count(count: usize) -> Result<(), EnvError> {
    if count > MAX_VARIABLES { Err(EnvError::TooMany) } else { Ok(()) }
}

/// The values for a run: what each layer passes from `offered` or sets, in order, and then `given`.
pub fn build(layers: &[Layer], offered: &Env, given: &Env) -> Result<SensitiveInputs, EnvError> {
    let set: usize = layers.iter().map(|layer| layer.policy.env.set.0.len()).sum();
    check_count(offered.0.len() + given.0.len() + set)?;
    let mut values = SensitiveInputs::default();
    values.env.set("PATH", DEFAULT_PATH);
    let mut sensitive = BTreeSet::new();
    let mut take = |name: &String, value: &String, is_sensitive: bool| {
        if name.is_empty() || name.contains('=') || name.contains('\0') {
            // What follows an equals sign is probably a value, and must not be echoed.
            return Err(EnvError::Name(name.split_inclusive('=').next().unwrap_or_default().into()));
        }
        if value.contains('\0') || name.len() + 1 + value.len() > MAX_STRING {
            return Err(EnvError::Value(name.clone()));
        }
        values.env.set(name, value);
        if is_sensitive {
            sensitive.insert(name.clone());
        }
        Ok(())
    };
    // A variable that many layers pass is copied once, for the last of them.
    let passes = passes(layers, offered)?;
    for (place, Layer { origin, policy, .. }) in layers.iter().enumerate() {
        for ((name, value), pass) in offered.0.iter().zip(&passes) {
            if pass.last == Some(place) {
                take(name, value, pass.is_sensitive)?;
            }
        }
        for (name, value) in &policy.env.set.0 {
            take(name, value, !matches!(origin, Origin::BuiltIn(_)))?;
        }
    }
    for (name, value) in &given.0 {
        take(name, value, true)?;
    }
    values.sensitive = sensitive.into_iter().collect();
    Ok(values)
}

/// Those of `offered` that match any of `patterns`, as in `env.pass`.
pub fn select(patterns: &[String], offered: &Env) -> Result<Env, EnvError> {
    let names: Vec<&str> = offered.0.keys().map(String::as_str).collect();
    let chosen = offered.0.clone().into_iter().zip(matched(patterns, &names)?);
    Ok(Env(chosen.filter_map(|(variable, is_chosen)| is_chosen.then_some(variable)).collect()))
}

/// Those of `offered` from which the keeper learns where the caller's tools are, and which versions they have chosen.
pub fn for_tools(offered: &Env) -> Env {
    let is_version =
        |name: &&str| (name.starts_with("MISE_") || name.starts_with("ASDF_")) && name.ends_with("_VERSION");
    let versions = offered.0.keys().map(String::as_str).filter(is_version).filter(|name| is_plain(name));
    GitInputs::pick(offered, &FOR_TOOLS.split(' ').chain(versions).collect::<Vec<_>>())
}

/// What the layers do with one offered variable.
#[derive(Clone, Copy, Default)]
pub(super) struct Pass {
    /// The place of the last layer that passes it.
    pub last: Option<usize>,
    /// Whether any layer that is not built in does.
    is_sensitive: bool,
}

/// One for each of `offered`, in its order.
pub(super) fn passes(layers: &[Layer], offered: &Env) -> Result<Vec<Pass>, EnvError> {
    let names: Vec<&str> = offered.0.keys().map(String::as_str).collect();
    let globs = layers.iter().flat_map(|layer| &layer.policy.env.pass).filter(|pattern| !is_plain(pattern));
    let glob_bytes: usize = globs.clone().map(|glob| glob.len().min(MAX_GLOB)).sum();
    let name_bytes: usize = names.iter().map(|name| name.len()).sum();
    if globs.count() > MAX_RUN_GLOBS || glob_bytes * name_bytes > MAX_GLOB_WORK {
        return Err(EnvError::TooManyGlobs);
    }
    let mut passes = vec![Pass::default(); names.len()];
    for (place, layer) in layers.iter().enumerate() {
        let is_sensitive = !matches!(layer.origin, Origin::BuiltIn(_));
        for (pass, is_passed) in passes.iter_mut().zip(matched(&layer.policy.env.pass, &names)?) {
            if is_passed {
                pass.last = Some(place);
                pass.is_sensitive |= is_sensitive;
            }
        }
    }
    Ok(passes)
}

/// The usual patterns, `NAME` and `PREFIX_*`, need no automaton built for each run.
fn is_plain(pattern: &str) -> bool {
    pattern.trim_end_matches('*').bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
}

/// Whether each of `names`, which are sorted, matches any of `patterns`.
fn matched(patterns: &[String], names: &[&str]) -> Result<Vec<bool>, EnvError> {
    let (plain, globs): (Vec<_>, Vec<_>) = patterns.iter().partition(|pattern| is_plain(pattern));
    if globs.len() > MAX_GLOBS || globs.iter().any(|glob| glob.len() > MAX_GLOB) {
        return Err(EnvError::TooMany);
    }
    let globs = GlobSet::new(globs.into_iter().map(|glob| Glob::new(glob)).collect::<Result<Vec<_>, _>>()?)?;
    let mut matched: Vec<bool> = names.iter().map(|name| !globs.is_empty() && globs.is_match(name)).collect();
    for pattern in plain {
        let prefix = pattern.trim_end_matches('*');
        let is_exact = prefix.len() == pattern.len();
        let first = names.partition_point(|name| *name < prefix);
        let count = names[first..]
            .partition_point(|name| if is_exact { *name == prefix } else { name.starts_with(prefix) });
        matched[first..first + count].fill(true);
    }
    Ok(matched)
}

#[cfg(test)]
mod tests {
    use super::{super::layer::tests::*, *};
    use crate::model::Mode;

    fn env(pairs: &[(&str, &str)]) -> Env {
        Env(pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect())
    }

    #[test]
    fn only_what_is_named_gets_in() {
        let layers = stack(
            &Shelf(&[]),
            Mode::Edit,
            &[],
            "env = { pass = ['APP_*', '*_URL'], set = { CI = '1', A = '1' } }",
        );
        let offered = env(&[
            ("LC_ALL", "C"),
            ("APP_X", "x"),
            ("DB_URL", "u"),
            ("TOKEN", "t"),
            ("MYAPP_Y", "y"),
            ("HOME", "/h"),
        ]);
        let values = build(&layers.unwrap(), &offered, &env(&[("A", "2")])).unwrap();
        let expected = env(&[
            ("PATH", DEFAULT_PATH),
            ("LC_ALL", "C"),
            ("APP_X", "x"),
            ("DB_URL", "u"),
            ("CI", "1"),
            ("A", "2"),
        ]);
        assert_eq!(values.env.0, expected.0);
        assert!(values.sensitive.contains(&"APP_X".into()) && !values.sensitive.contains(&"LC_ALL".into()));
    }

    #[test]
    fn a_bad_variable_is_named_without_its_value() {
        for (name, value) in
            [("", "secret"), ("A=secret", ""), ("A", "secret\0"), ("A", &"secret".repeat(30_000))]
        {
            let error = build(&[], &Env::default(), &env(&[(name, value)])).err().unwrap().to_string();
            assert!(!error.contains("secret"), "{error}");
        }
    }
}
