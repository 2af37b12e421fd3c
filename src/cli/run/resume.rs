//! What `pinfold run --resume` takes over from the earlier run, beyond what the daemon does.

use std::path::Path;

use super::flags::read_policy;
use crate::{
    cli::{Failure, print},
    client::Client,
    model::{PolicyRef, Run, RunRequest, UsedPolicy, shell_words},
};

/// The name of the policy that a shim makes of one command line. A resumed run does without it.
pub const SHIMS_POLICY: &str = "of the shim's arguments";

/// `names_cwd` says whether the user gave `-C`.
pub async fn go_on_from(
    client: &Client,
    name: &str,
    request: &mut RunRequest,
    names_cwd: bool,
) -> Result<(), Failure> {
    let earlier = client.get(name).await?;
    request.resume = Some(earlier.id.to_string());
    // The daemon refuses a task's run, and says what to do.
    if earlier.task.is_some() {
        return Ok(());
    }
    if request.policies.is_empty() {
        for used in earlier.policies.iter().filter(|used| used.name != SHIMS_POLICY) {
            request.policies.push(same_policy(used, &earlier)?);
        }
    }
    if !names_cwd {
        if request.cwd != earlier.cwd && !client.is_remote() {
            print::say(format!(
                "the session goes on in {:?}, where it began, and not in this directory",
                earlier.cwd
            ));
        }
        request.cwd.clear();
    }
    Ok(())
}

/// A run stores no policy file, since that can hold variables' values. So the file is read again, and must be as it was:
/// the agent may have been able to write it.
fn same_policy(used: &UsedPolicy, earlier: &Run) -> Result<PolicyRef, Failure> {
    if used.digest.is_none() {
        return Ok(PolicyRef::Name(used.name.clone()));
    }
    for start in [Path::new(""), &earlier.cwd, earlier.workspace()] {
        if let Ok(policy) = read_policy(&used.name, &start.join(&used.name))
            && policy.as_used_by(&earlier.id) == *used
        {
            return Ok(policy);
        }
    }
    Err(Failure::Usage(format!(
        "run {} had the policy {:?}, which has changed or cannot be read from here; to use that file as it is now, give {}",
        earlier.id,
        used.name,
        shell_words(&["--policy".into(), used.name.clone()])
    )))
}
