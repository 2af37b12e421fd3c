//! A task's name, its set-up and whether it commits, as requests give them. Pure.

use std::path::{Component, Path};

use super::{Fields, TaskError};
use crate::{model::TaskOptions, policy::is_policy_name};

const MAX_COPIES: usize = 64;

/// Takes those that `fields` have out of them, and puts each in place of the one in `options`.
pub fn take(fields: &mut Fields, mut options: TaskOptions) -> Result<TaskOptions, TaskError> {
    if fields.has("name") {
        options.name = fields.take("name")?;
    }
    if fields.has("setup") {
        options.setup = fields.take("setup")?;
    }
    options.auto_commit = fields.take("autoCommit")?.unwrap_or(options.auto_commit);
    match fault(&options) {
        Some(fault) => Err(TaskError::Invalid(fault.into())),
        None => Ok(options),
    }
}

fn fault(TaskOptions { name, auto_commit: _, setup }: &TaskOptions) -> Option<&'static str> {
    let is_name = |name: &String| {
        is_policy_name(&name.replace('.', "-")) && !name.starts_with(['-', '.']) && name != "last"
    };
    if !name.iter().all(is_name) {
        return Some(
            "a task's `name` has up to 64 letters, digits, dots, hyphens and underscores, starts with no dot or hyphen, and is not `last`",
        );
    }
    let setup = setup.as_ref()?;
    let is_inside = |path: &String| {
        let mut parts = Path::new(path).components().filter(|part| *part != Component::CurDir).peekable();
        let is_plain = |part| matches!(part, Component::Normal(name) if name != ".git");
        parts.peek().is_some() && parts.all(is_plain) && path.len() < 4096 && !path.contains(['\0', '\n'])
    };
    if setup.copy.len() > MAX_COPIES || !setup.copy.iter().all(is_inside) {
        return Some(
            "`setup.copy` takes up to 64 paths or globs, each from the top of the repository and inside it",
        );
    }
    if setup.command.first().is_some_and(String::is_empty)
        || setup.command.iter().any(|word| word.contains('\0'))
    {
        return Some("`setup.command` is an array that starts with the program to run");
    }
    None
}
