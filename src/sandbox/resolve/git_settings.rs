//! Gives a run the user's git settings, as far as its rules allow.

use std::{
    io,
    path::{Path, PathBuf},
};

use super::{
    ResolveError,
    resolved::ResolvedGit,
    resolver::{Resolver, built_in},
};
use crate::{
    model::{Access, Env, Origin},
    policy::env::DEFAULT_PATH,
    sys::disk,
    workspace::{
        git_config::user::{
            self, Inputs, SYSTEM_CONFIG, Site, WHOLE_CONFIG,
            home_config::{self, HomeConfig},
            view::{View, Visibility},
        },
        is_private,
        walk::walk,
    },
};

/// Beside the private homes and not in one, where an agent could have left a link for the keeper to write through.
const DIRECTORY: &str = "git-settings";

impl Resolver<'_> {
    /// After every step that grants something.
    pub(super) fn git_settings(&mut self, home: &Path) -> Result<(), ResolveError> {
        let (launch, workspace) = (self.launch, self.workspace);
        let Some(real_home) = &launch.spec.real_home else { return Ok(()) };
        let usual = workspace.path.join(".git");
        let (own, common) =
            workspace.repository.as_ref().map_or((&usual, &usual), |it| (&it.own, &it.common));
        let granted =
            self.rules.all().filter(|rule| rule.access == Access::Write).map(|rule| rule.path.clone());
        let shared = [launch.homes.clone(), PathBuf::from("/dev/shm")];
        let writable: Vec<_> = self.writable.iter().cloned().chain(granted).chain(shared).collect();
        // A caller who is held to the admin's policies chooses `PATH`, so that must not choose a file.
        let search_path = launch.values.env.get("PATH").filter(|_| launch.spec.rules.toolchains);
        let in_shell = launch.values.git.variables.get("PWD").map(|top| Path::new(top).join(".git"));
        let alias = in_shell.filter(|alias| alias != own && alias.is_absolute() && walk(alias).real == *own);
        let inputs = Inputs {
            view: View { real_home, visibility: &|path| self.visibility(path), writable: &writable },
            site: Site { workspace: &workspace.path, own, common, alias },
            variables: &launch.values.git.variables,
            search_path: search_path.unwrap_or(DEFAULT_PATH),
            helper: self.resolved.helper.as_deref(),
        };
        let is_task_step = launch.values.git.is_task_step;
        let settings = if is_task_step {
            inputs.for_task_step(launch.values.git.compares_files)
        } else {
            inputs.settings()
        };
        if is_task_step && !settings.is_needed {
            return Ok(());
        }
        let top = walk(&launch.homes).real.join(DIRECTORY);
        let stored = match user::store(&settings.files, &top) {
            Ok(stored) => stored,
            // A task's clean-up is what makes room.
            Err(cause) if disk::is_full(&cause) && (is_task_step || !settings.is_needed) => return Ok(()),
            Err(cause) => {
                let message = format!("cannot write git's settings in {top:?}: {cause}");
                return Err(io::Error::new(cause.kind(), message).into());
            }
        };
        self.rules.add(walk(&stored.directory), Access::Read, built_in("git's settings"));
        for path in &settings.to_hide {
            if self.rules.access(path) == Access::Read {
                self.rules.hide(path, built_in("a secret in git's settings"));
            }
        }
        // Such a run's git may never read the private home's file.
        let restores = |text: &String| text.contains("PINFOLD_GIT_CONFIG_SYSTEM");
        let skips_home = launch.values.env.get("GIT_CONFIG_GLOBAL").is_some()
            || launch.spec.assignment.as_ref().is_some_and(|it| it.settings.values().any(restores));
        let (state, lock) = if is_task_step || launch.inspect.is_some() {
            (HomeConfig::Lacking, None)
        } else {
            let global =
                if skips_home { Vec::new() } else { user::place(&settings.global, &stored.directory) };
            home_config::update(home, &launch.homes, &global)
        };
        let system_config =
            if state == HomeConfig::Current && !skips_home { SYSTEM_CONFIG } else { WHOLE_CONFIG };
        let is_read_only = launch.backend.features().confines && self.rules.access(common) == Access::Read;
        self.resolved.git = ResolvedGit {
            system_config: Some(stored.directory.join(system_config)),
            is_home_unfit: state == HomeConfig::Unfit,
            _home_lock: lock,
            ignore: settings.ignore,
            warnings: settings.warnings,
            notices: settings.notices,
            signers: settings.signers,
            writable,
            read_only: (is_read_only && !is_task_step && workspace.repository.is_some())
                .then(|| common.clone()),
            lfs_process: settings.lfs_process,
            _stored: Some(stored),
        };
        Ok(())
    }

    /// The user's global config files, if the caller's variables name others than usual.
    pub(super) fn other_global_configs(&self) -> Vec<PathBuf> {
        let Some(real_home) = &self.launch.spec.real_home else { return Vec::new() };
        let files = |variables| user::global_files(variables, real_home, &self.workspace.path);
        let none = Env::default();
        let named = files(&self.launch.values.git.variables);
        if named == files(&none) { Vec::new() } else { named }
    }

    pub(super) fn visibility(&self, path: &Path) -> Visibility {
        let features = self.launch.backend.features();
        if !features.confines {
            return Visibility::Visible;
        }
        // A grant of the host's root does not show these.
        let is_replaced = |rule: &Path| {
            is_private(path) || features.uses_mounts && path.starts_with("/tmp") && rule == Path::new("/")
        };
        match self.rules.rule_for(path) {
            None => Visibility::Hidden,
            Some(rule) if rule.origin == Origin::RealHome => Visibility::Hidden,
            Some(rule) if rule.access == Access::Deny => Visibility::Denied,
            Some(rule) if is_replaced(&rule.path) => Visibility::Hidden,
            Some(_) => Visibility::Visible,
        }
    }
}
