//! Builds a run's environment from empty. The keeper adds pinfold's own variables last.

use globset::{Glob, GlobSet};

use super::Layer;
use crate::model::{Env, Origin, Values};

pub const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// The kernel refuses a longer argument or `NAME=VALUE`.
pub const MAX_STRING: usize = 128 * 1024 - 1;

const MAX_VARIABLES: usize = 4096;
const MAX_GLOBS: usize = 16;
const MAX_GLOB: usize = 128;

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
    #[error("env.pass has a bad pattern: {0}")]
    Pattern(#[from] globset::Error),
}

/// The values for a run: what each layer passes from `offered` or sets, in order, and then `given`.
pub fn build(layers: &[Layer], offered: &Env, given: &Env) -> Result<Values, EnvError> {
    if offered.0.len()
        + given.0.len()
        + layers.iter().map(|layer| layer.policy.env.set.0.len()).sum::<usize>()
        > MAX_VARIABLES
    {
        return Err(EnvError::TooMany);
    }
    let mut values = Values::default();
    values.env.set("PATH", DEFAULT_PATH);
    let mut take = |name: &String, value: &String, sensitive: bool| {
        if name.is_empty() || name.contains(['=', '\0']) {
            // What follows an equals sign is probably a value, and must not be echoed.
            return Err(EnvError::Name(name.split_inclusive('=').next().unwrap_or_default().into()));
        }
        if value.contains('\0') || name.len() + 1 + value.len() > MAX_STRING {
            return Err(EnvError::Value(name.clone()));
        }
        values.env.set(name, value);
        values.sensitive.extend(sensitive.then(|| name.clone()));
        Ok(())
    };
    for Layer { origin, policy, .. } in layers {
        let passed = matcher(&policy.env.pass)?;
        for (name, value) in offered.0.iter().filter(|(name, _)| passed(name)).chain(&policy.env.set.0) {
            take(name, value, !matches!(origin, Origin::BuiltIn(_)))?;
        }
    }
    given.0.iter().try_for_each(|(name, value)| take(name, value, true))?;
    Ok(values)
}

/// Matches variables' names. The usual patterns, `NAME` and `PREFIX_*`, need no automaton built for each run.
pub(super) fn matcher(patterns: &[String]) -> Result<impl Fn(&str) -> bool, EnvError> {
    let plain = |pattern: &&String| {
        pattern.trim_end_matches('*').bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
    };
    let (plain, globs): (Vec<_>, Vec<_>) = patterns.iter().partition(plain);
    if globs.len() > MAX_GLOBS || globs.iter().any(|glob| glob.len() > MAX_GLOB) {
        return Err(EnvError::TooMany);
    }
    let globs = GlobSet::new(globs.into_iter().map(|glob| Glob::new(glob)).collect::<Result<Vec<_>, _>>()?)?;
    Ok(move |name: &str| {
        let matches = |pattern: &&String| match pattern.split_once('*') {
            Some((prefix, _)) => name.starts_with(prefix),
            None => name == *pattern,
        };
        plain.iter().any(matches) || globs.is_match(name)
    })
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
