//! Turns a plan into a Landlock ruleset, which init applies to the thread that starts the run's processes.

use std::{
    collections::{BTreeSet, HashMap},
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::OpenOptionsExt,
    },
    path::{Path, PathBuf},
};

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, Scope,
};

use crate::{
    model::{Access, Plan},
    sys::spawn,
};

/// Later ones add rights over sockets, which the broker already decides on every ABI.
const NEWEST_ABI: u32 = 6;

/// What bwrap gives a sandbox of its own, and here is the host's. /dev/pts is left out: it has the user's terminals.
/// The keeper [opens](super::served) the run's own.
const SHARED: [(&str, Access); 8] = [
    ("/proc", Access::Read),
    ("/dev/shm", Access::Write),
    ("/dev/null", Access::Write),
    ("/dev/zero", Access::Write),
    ("/dev/full", Access::Write),
    ("/dev/random", Access::Read),
    ("/dev/urandom", Access::Read),
    ("/dev/tty", Access::Write),
];

pub struct Ruleset {
    rules: RulesetCreated,
    abi: ABI,
}

impl Ruleset {
    /// `plan` has been through [`fit`](super::fit).
    pub fn build(abi: u32, plan: &Plan, handles: &HashMap<PathBuf, OwnedFd>) -> io::Result<Self> {
        let abi = ABI::from(abi.min(NEWEST_ABI) as i32);
        let create = || {
            let mut rules = landlock::Ruleset::default()
                .set_compatibility(CompatLevel::HardRequirement)
                .handle_access(AccessFs::from_all(abi))?;
            // With no rule for it, a connection can only be the keeper's doing.
            if abi >= ABI::V4 {
                rules = rules.handle_access(AccessNet::ConnectTcp)?;
            }
            if abi >= ABI::V6 {
                rules = rules.scope(Scope::from_all(abi))?;
            }
            rules.create()
        };
        let mut ruleset = Self { rules: create().map_err(io::Error::other)?, abi };
        let denies = plan.grants.iter().chain(&plan.absent).filter(|rule| rule.access == Access::Deny);
        let denies = denies.map(|deny| deny.path.as_path()).collect();
        for grant in plan.grants.iter().filter(|grant| grant.access != Access::Deny) {
            ruleset.allow_around_denies(&denies, &grant.path, handles[&grant.path].as_fd(), grant.access)?;
        }
        let devices = plan.devices.iter().map(|device| (device.as_path(), Access::Write));
        for (path, access) in
            SHARED.map(|(path, access)| (Path::new(path), access)).into_iter().chain(devices)
        {
            if let Ok(file) = open(path, 0) {
                ruleset.allow(file.as_fd(), access)?;
            }
        }
        ruleset.allow(open(spawn::OWN_BINARY.as_ref(), 0)?.as_fd(), Access::Read)?;
        Ok(ruleset)
    }

    /// A right on a directory reaches all that is below it. So one that holds a deny is not granted itself:
    /// each of its other entries is, and what appears in it later is out of reach.
    fn allow_around_denies(
        &mut self,
        denies: &BTreeSet<&Path>,
        path: &Path,
        file: BorrowedFd,
        access: Access,
    ) -> io::Result<()> {
        // In this order, whatever is below a path comes right after it.
        if !denies
            .range::<&Path, _>(path..)
            .find(|deny| **deny != path)
            .is_some_and(|deny| deny.starts_with(path))
        {
            return self.allow(file, access);
        }
        self.add(file, AccessFs::ReadDir.into())?;
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            let (path, is_link) = (entry.path(), entry.file_type()?.is_symlink());
            let own_rule = denies.contains(path.as_path())
                || (path.parent() == Some("/".as_ref()) && crate::workspace::is_private(&path));
            if !is_link
                && !own_rule
                && let Ok(file) = open(&path, libc::O_NOFOLLOW)
            {
                self.allow_around_denies(denies, &path, file.as_fd(), access)?;
            }
        }
        Ok(())
    }

    pub fn allow(&mut self, file: BorrowedFd, access: Access) -> io::Result<()> {
        let devices = AccessFs::MakeChar | AccessFs::MakeBlock;
        self.add(
            file,
            if access == Access::Write {
                AccessFs::from_all(self.abi) & !devices
            } else {
                AccessFs::from_read(self.abi)
            },
        )
    }

    fn add(&mut self, file: BorrowedFd, mut rights: BitFlags<AccessFs>) -> io::Result<()> {
        if nix::sys::stat::fstat(file)?.st_mode & libc::S_IFMT != libc::S_IFDIR {
            rights &= AccessFs::from_file(self.abi);
        }
        if !rights.is_empty() {
            (&mut self.rules).add_rule(PathBeneath::new(file, rights)).map_err(io::Error::other)?;
        }
        Ok(())
    }

    pub fn into_fd(self) -> io::Result<OwnedFd> {
        Option::from(self.rules).ok_or_else(|| io::Error::other("the kernel made no Landlock ruleset"))
    }
}

fn open(path: &Path, flags: i32) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_PATH | flags).open(path)
}
