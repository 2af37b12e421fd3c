//! Decides whether a run borrows the user's own login, and gives it the file with the placeholders.

use std::{io, path::Path};

use crate::{
    home::OwnEntry,
    ipc::launch::Launch,
    model::{Access, Purpose, UsersLogin},
    proxy::login::with_placeholders,
    sandbox::Resolved,
};

/// A key, a provider and a login in the private home at `home` all come first.
pub fn borrow(launch: &Launch, home: &Path, resolved: &mut Resolved) -> io::Result<()> {
    let (Some(agent), Some(users)) = (&launch.spec.assignment, &launch.values.login) else { return Ok(()) };
    let Some(inside) = agent.logins.first().filter(|_| launch.backend.features().confines) else {
        return Ok(());
    };
    let (path, providers, warnings) = (&users.path, &launch.values.providers, &mut resolved.login_warnings);
    if path.canonicalize().is_ok_and(|real| resolved.plan.access(&real) != Access::Deny) {
        warnings.push(format!("the agent can read your login in {path:?}, since a rule grants it"));
    }
    // With a terminal, codex takes no key, and claude may be told not to.
    let has_key = agent.purpose == Purpose::Work && super::home::has_key(launch, agent);
    let has_own =
        matches!(with_placeholders(&UsersLogin { path: home.join(inside), ..users.clone() }), Ok(Some(_)));
    if has_key || has_own || providers.is_chosen && !providers.replaced.is_empty() {
        return Ok(());
    }
    let unusable = |error| io::Error::other(format!("cannot use your login in {path:?}: {error}"));
    if let Some(file) = with_placeholders(users).map_err(unusable)? {
        resolved.setup.files.insert(inside.into(), OwnEntry::File(file.into()));
        resolved.login = Some(users.clone());
        if let Some(name) = &users.plain_url {
            warnings.push(format!(
                "pinfold never sends your login over plain HTTP, so {name} gets a placeholder"
            ));
        }
    }
    Ok(())
}
