//! The files that a run's network needs: the Unix sockets that it may use, and what git over ssh takes.

use std::{fs, os::unix::fs::FileTypeExt, path::PathBuf};

use super::{
    ResolveError,
    resolver::{Resolver, built_in},
};
use crate::{
    model::{Access, Rule},
    sandbox::backend::bwrap,
    workspace::walk::walk,
};

const SSH_DROP_INS: &str = "/etc/ssh/ssh_config.d";

impl Resolver<'_> {
    pub(super) fn sockets(&mut self) -> Result<(), ResolveError> {
        for Rule { value, origin } in &self.launch.spec.rules.network.sockets {
            let walked = self.workspace.anchor(value).map(|(base, rest)| walk(&base.join(rest)))?;
            self.check_in_root(value, origin, &walked)?;
            let real = walked.real.clone();
            if fs::metadata(&real).is_ok_and(|found| !found.file_type().is_socket()) {
                return Err(ResolveError::NotASocket(real));
            }
            if let Some(link) = self.planted(&walked.links) {
                return Err(ResolveError::PlantedLink { link, real });
            }
            if self.rules.access(&real) != Access::Write {
                self.grant((walked, Access::Read, origin.clone()))?;
            }
            if self.rules.access(&real) != Access::Deny {
                self.resolved.plan.sockets.push(real);
            }
        }
        Ok(())
    }

    pub(super) fn for_ssh(&mut self) {
        let has_namespaces = self.launch.backend.features().uses_mounts;
        // In a user namespace root's files seem to be nobody's, and ssh will not start with such a file included.
        if has_namespaces
            && self.launch.spec.user.uid != 0
            && fs::read_dir(SSH_DROP_INS).is_ok_and(|mut files| files.next().is_some())
        {
            self.rules.hide(SSH_DROP_INS.as_ref(), built_in("ssh's check of owners"));
        }
        if has_namespaces && bwrap::user_owns_binary() {
            self.resolved.helper = Some(bwrap::INIT_PATH.into());
            return;
        }
        // After an upgrade this is the new one, whose helpers do the same.
        let binary = std::env::current_exe()
            .ok()
            .and_then(|path| Some(PathBuf::from(path.to_str()?.trim_end_matches(" (deleted)"))));
        if let Some(binary) = binary.filter(|binary| binary.is_file()) {
            self.open_up(&binary, built_in("pinfold's binary"));
            self.resolved.helper = Some(binary);
        }
    }
}
