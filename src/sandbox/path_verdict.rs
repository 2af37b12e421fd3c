//! Finds the hidden path behind a program's complaint, and the flag that would show it. The path that the program
//! names may be only the way there: a script, a link, a library's name, or a place in the private home.

use std::path::{Path, PathBuf};

use super::{
    git_verdict::flag,
    program_needs,
    verdict::{self, Complaint},
};
use crate::{
    model::{Access, Backend, Denial, DenialKind, Env, Origin, Plan, PolicyLine},
    sys::disk,
    workspace::walk::walk,
};

/// Where tools keep keys and tokens, under a home.
const SECRETS_IN_HOME: [&str; 30] = [
    ".ssh",
    ".gnupg",
    ".aws",
    ".azure",
    ".kube",
    ".docker",
    ".netrc",
    ".npmrc",
    ".yarnrc.yml",
    ".pypirc",
    ".pgpass",
    ".my.cnf",
    ".git-credentials",
    ".vault-token",
    ".password-store",
    ".terraform.d/credentials.tfrc.json",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".gem/credentials",
    ".m2/settings.xml",
    ".gradle/gradle.properties",
    ".config/gh",
    ".config/gcloud",
    ".config/git/credentials",
    ".local/share/keyrings",
    ".claude/.credentials.json",
    ".claude.json",
    ".codex/auth.json",
    ".gemini/oauth_creds.json",
    "Library/Keychains",
];
/// And how such files are named anywhere.
const SECRET_NAMES: [&str; 7] = [".ssh", ".gnupg", ".aws", ".env", "id_rsa", "id_ecdsa", "id_ed25519"];
const LOADERS_CACHE: &str = "/etc/ld.so.cache";
const MAX_CACHE: usize = 4 << 20;

/// What a run can see, and where it looks for programs and libraries.
#[derive(Clone)]
pub struct RunView {
    pub backend: Backend,
    pub plan: Plan,
    pub command: Vec<String>,
    pub private_home: PathBuf,
    /// A tenant's.
    pub root: Option<PathBuf>,
    /// The run's `PATH` and `LD_LIBRARY_PATH`.
    pub search_paths: [String; 2],
}

impl RunView {
    pub fn search_paths(env: &Env) -> [String; 2] {
        ["PATH", "LD_LIBRARY_PATH"].map(|name| env.get(name).unwrap_or_default().into())
    }

    /// A tenant must not learn what exists outside its root, and could not be granted it.
    pub fn may_tell_of(&self, target: &str) -> bool {
        let (Some(root), path) = (&self.root, Path::new(target)) else { return true };
        let real = walk(&self.plan.cwd.join(path)).real;
        self.plan.access(&real) != Access::Deny || real.starts_with(walk(root).real)
    }

    /// The denial behind a complaint, if the plan forbids what this user could do outside the sandbox.
    pub fn behind(&self, complaint: &Complaint) -> Option<Denial> {
        let path = match complaint.path.strip_prefix("~/") {
            Some(rest) => self.private_home.join(rest),
            None => self.plan.cwd.join(&complaint.path),
        };
        if let Ok(rest) = path.strip_prefix(&self.private_home)
            && path.symlink_metadata().is_err()
        {
            return self.in_real_home(rest);
        }
        if !complaint.writing
            && self.plan.access(&walk(&path).real) != Access::Deny
            && let Some(denial) = self.for_interpreter(&path)
        {
            return Some(denial);
        }
        // Only an attempt to make it can be refused where there is nothing.
        let writing = complaint.writing || (complaint.forbidden && !self.uses_mounts() && !path.exists());
        // A mount that is read-only says so.
        let forbidden = complaint.forbidden && (writing || !self.uses_mounts());
        if let Some(denial) = self.for_path(&path, writing, forbidden) {
            return Some(denial);
        }
        if writing || complaint.path.contains('/') {
            return None;
        }
        let program = self.find_program(&complaint.path)?;
        self.for_program(&program).or_else(|| self.for_interpreter(&program))
    }

    /// The denial behind the dynamic loader's complaint that `program` lacks `library`.
    pub fn behind_loader(&self, program: &str, library: &str) -> Option<Denial> {
        if library.contains('/') {
            return self.for_path(&self.plan.cwd.join(library), false, false);
        }
        let program = self.find_program(program);
        let mut directories =
            program.as_deref().and_then(program_needs::library_directories).unwrap_or_default();
        let words = self.command.iter().flat_map(|word| word.split([' ', ';', '\n']));
        let lists =
            words.filter_map(|word| word.strip_prefix("LD_LIBRARY_PATH=")).chain([&*self.search_paths[1]]);
        directories.extend(lists.flat_map(|list| list.split(':')).map(PathBuf::from));
        let cache = disk::read_limited(LOADERS_CACHE.as_ref(), MAX_CACHE).unwrap_or_default();
        let cached =
            cache.split(|byte| *byte == 0).filter_map(|text| str::from_utf8(text).ok()).map(Path::new);
        let cached = cached.filter(|path| path.is_absolute() && path.ends_with(library)).map(PathBuf::from);
        let mut places = directories.iter().map(|it| self.plan.cwd.join(it).join(library)).chain(cached);
        // The libraries beside it would be missed next.
        let found = places.find(|path| path.is_file())?;
        self.for_path_in(&found, walk(&found).real.parent()?)
    }

    fn uses_mounts(&self) -> bool {
        self.backend.features().uses_mounts
    }

    /// As a shell outside would find it.
    fn find_program(&self, name: &str) -> Option<PathBuf> {
        if name.contains('/') {
            return Some(self.plan.cwd.join(name));
        }
        self.search_paths[0]
            .split(':')
            .map(|it| self.plan.cwd.join(it).join(name))
            .find(|path| path.is_file())
    }

    fn for_interpreter(&self, script: &Path) -> Option<Denial> {
        let mut denial = self.for_program(&self.plan.cwd.join(program_needs::interpreter(script)?))?;
        denial.rule = format!("it is the interpreter of {}, but {}", script.display(), denial.rule);
        Some(denial)
    }

    /// A program in a `bin` needs the rest of its installation.
    fn for_program(&self, program: &Path) -> Option<Denial> {
        let real = walk(program).real;
        match real.parent().filter(|directory| directory.ends_with("bin")).and_then(Path::parent) {
            Some(installation) if installation.join("lib").is_dir() => {
                self.for_path_in(program, installation)
            }
            _ => self.for_path(program, false, false),
        }
    }

    /// As [`Self::for_path`], but the flag is for all of `directory`, unless that is too much.
    fn for_path_in(&self, path: &Path, directory: &Path) -> Option<Denial> {
        let mut denial = self.for_path(path, false, false)?;
        let is_inside = |line: &PolicyLine| Path::new(&line.value).starts_with(directory);
        let is_too_wide = directory.iter().count() < 3 || self.has_secrets(directory);
        if denial.allowed_by.as_ref().is_some_and(is_inside) && !is_too_wide {
            grant(&mut denial, Access::Read, directory);
        }
        Some(denial)
    }

    pub(super) fn for_path(&self, path: &Path, writing: bool, forbidden: bool) -> Option<Denial> {
        let complaint = Complaint { path: path.to_str()?.into(), writing, forbidden };
        let mut denial = verdict::behind(&self.backend, &self.plan, &complaint)?;
        let Some(PolicyLine { key, value }) = denial.allowed_by.clone() else { return Some(denial) };
        let access = if key == "files.write" { Access::Write } else { Access::Read };
        let needed = Path::new(&value);
        let is_hosts_secret = self
            .plan
            .rule_for(needed)
            .is_some_and(|rule| rule.access == Access::Deny && matches!(rule.origin, Origin::BuiltIn(_)));
        if self.plan.real_homes.iter().any(|home| home.starts_with(needed)) {
            withhold(
                &mut denial,
                "use a directory inside your home, and grant that; the whole home has your secrets",
            );
        } else if is_hosts_secret || self.has_secrets(needed) {
            let is_sshs = needed.iter().any(|name| name == ".ssh");
            withhold(&mut denial, if is_sshs { SSH_REMEDY } else { SECRET_REMEDY });
        } else if key.starts_with("files.") {
            // The run goes through the links, so it must get those too.
            let links = walk(path).links;
            let is_unseen =
                |link: &_| !self.plan.links.contains(link) && self.plan.access(&link.path) == Access::Deny;
            let granted = match links.iter().position(is_unseen).filter(|_| self.uses_mounts()) {
                Some(0) => path.ancestors().find(|above| above.exists())?,
                Some(at) => &links[at].path,
                None => needed,
            };
            grant(&mut denial, access, granted);
        }
        Some(denial)
    }

    /// For a path that the private home lacks.
    fn in_real_home(&self, rest: &Path) -> Option<Denial> {
        let path = self.plan.real_homes.first()?.join(rest);
        if !path.exists() {
            return None;
        }
        let rule = String::from("~ in a run is its private home, and not yours");
        let by_name = "name it by its full path, since ~ in a run is a private home";
        let Some(mut denial) = self.for_path(&path, false, false) else {
            if self.plan.access(&walk(&path).real) == Access::Deny {
                return None;
            }
            return Some(Denial {
                kind: DenialKind::File,
                target: path.to_string_lossy().into(),
                command: Vec::new(),
                rule,
                remedy: by_name.into(),
                allowed_by: None,
                inferred: true,
                incidental: false,
                live_remedy: None,
            });
        };
        denial.rule = rule;
        if denial.allowed_by.is_some() {
            denial.remedy += &format!(" (and {by_name})");
        }
        Some(denial)
    }

    /// Whether `path` is in a place for secrets, or above one.
    fn has_secrets(&self, path: &Path) -> bool {
        let in_homes =
            self.plan.real_homes.iter().flat_map(|home| SECRETS_IN_HOME.map(|name| home.join(name)));
        let mut places = in_homes.filter(|place| place.exists()).map(|place| walk(&place).real);
        path.iter().any(|name| SECRET_NAMES.iter().any(|secret| name == *secret))
            || places.any(|place| path.starts_with(&place) || place.starts_with(path))
    }
}

/// The run's own output led here, and an agent can print anything. So there is no flag to paste.
const SECRET_REMEDY: &str = "pinfold suggests no grant, since the run could read secrets there; a [credentials] table lends a token without showing it";
const SSH_REMEDY: &str = "pinfold suggests no grant, since the run could read secrets there; ssh can use a key that you put in files.read, or your ssh agent if you pass SSH_AUTH_SOCK and put that socket in network.sockets";

fn withhold(denial: &mut Denial, remedy: &str) {
    denial.remedy = remedy.into();
    denial.allowed_by = None;
}

pub(super) fn grant(denial: &mut Denial, access: Access, path: &Path) {
    denial.remedy = flag(access, path);
    denial.allowed_by = Some(PolicyLine::new(&format!("files.{access}"), path.to_string_lossy()));
}
