//! Lets a run read the files with which its CLI signs in to a cloud provider.

use super::{
    Seed,
    resolver::{Resolver, built_in},
};
use crate::{
    model::{Access, Origin, SignInFile},
    workspace::{is_private, walk::walk},
};

impl Resolver<'_> {
    pub(super) fn sign_in_files(&mut self) {
        self.resolved.login_warnings.clone_from(&self.launch.values.providers.warnings);
        for SignInFile { path, link, is_secret } in &self.launch.values.providers.files {
            let walked = walk(path);
            let rule = self.rules.rule_for(&walked.real).filter(|rule| rule.origin != Origin::RealHome);
            let refusal = match rule {
                Some(rule) if rule.access == Access::Deny => Some(format!("{} denies it", rule.origin)),
                Some(_) => None,
                None if !self.workspace.is_in_root(&walked.real) => {
                    Some("it is outside the tenant's root".into())
                }
                None if self.planted(&walked.links).is_some() => {
                    Some("an agent may have made a link on the way to it".into())
                }
                None if is_private(&walked.real) || link.is_none() && !walked.real.is_file() => {
                    Some("it is not an ordinary file".into())
                }
                None => None,
            };
            if let Some(why) = refusal {
                self.resolved
                    .login_warnings
                    .push(format!("the CLI cannot sign in with {path:?}, since {why}"));
                continue;
            }
            if rule.is_some() {
                self.rules.links.extend(walked.links);
            } else {
                self.rules.add(walked, Access::Read, built_in("the model's provider"));
            }
            self.resolved.seeds.extend(link.clone().map(|link| (link, Seed::Link(path.clone()))));
            if *is_secret {
                self.resolved.login_warnings.push(format!(
                    "the agent can read the credentials in {path:?}, since the CLI signs in with them by itself"
                ));
            }
        }
    }
}
