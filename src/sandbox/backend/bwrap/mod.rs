//! Turns a plan into bubblewrap's arguments, and says what that leaves open.

#[cfg(target_os = "linux")]
pub mod account_files;
#[cfg(target_os = "linux")]
pub mod binds;
#[cfg(target_os = "linux")]
mod call_filter;
#[cfg(target_os = "linux")]
mod calls;
#[cfg(target_os = "linux")]
mod cover;
#[cfg(target_os = "linux")]
pub mod cover_thread;
#[cfg_attr(target_os = "macos", path = "../../macos/live_mount.rs")]
pub mod live_mount;
#[cfg(target_os = "linux")]
mod stat_check;

use std::{
    collections::{BTreeSet, HashMap},
    ffi::{OsStr, OsString},
    fs,
    os::{fd::RawFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
};

use crate::{
    ipc::init::Mask,
    model::{Access, Grant, Link, Origin, Plan, Protection},
    sys::spawn,
};

/// Where init's binary is mounted when it has to be. /dev is the one directory that is always the sandbox's own.
pub const INIT_PATH: &str = "/dev/pinfold";

/// There is no `--die-with-parent`: it kills bwrap at any point of its set-up, and at one of them strands its
/// child for ever. Init ends the sandbox itself when its socket to the keeper closes.
const ISOLATION: [&str; 9] = [
    "--unshare-user",
    "--unshare-pid",
    "--unshare-ipc",
    "--unshare-uts",
    "--unshare-net",
    "--new-session",
    "--as-pid-1",
    "--cap-drop",
    "ALL",
];

/// Whether this user could change pinfold's binary, as it is on disk now.
pub fn user_owns_binary() -> bool {
    fs::metadata(spawn::own_binary())
        .is_ok_and(|found| found.uid() == nix::unistd::geteuid().as_raw() && found.nlink() > 0)
}

/// The run's private temporary directory: /tmp, unless the host's own is granted.
pub fn temp_dir(plan: &Plan) -> &'static Path {
    Path::new(if plan.grants.iter().any(|grant| grant.path == Path::new("/tmp")) {
        "/dev/tmp"
    } else {
        "/tmp"
    })
}

/// What init needs in order to mount, and then to give up every capability for good. They are its own user
/// namespace's. Once there is an agent, only the thread that keeps private copies in place has them.
pub const FOR_MOUNTING: [&str; 4] = ["--cap-add", "CAP_SYS_ADMIN", "--cap-add", "CAP_SETPCAP"];

/// Takes out of `plan` the covers of the host's secrets that have no grant inside them.
pub fn take_masks(plan: &mut Plan) -> Vec<(PathBuf, Mask)> {
    let all = plan.grants.clone();
    let is_plain = |mask: &mut Grant| {
        let holds_one =
            || all.iter().any(|other| other.path != mask.path && other.path.starts_with(&mask.path));
        mask.access == Access::Deny && matches!(mask.origin, Origin::BuiltIn(_)) && !holds_one()
    };
    plan.grants.extract_if(.., is_plain).map(|mask| (mask.path, Mask::of(mask.is_dir))).collect()
}

/// Takes out of `plan` the grants that init binds onto themselves, each with whether it is read-only. bwrap reads
/// the whole mount table again for each mount, so its time grows with the square of their number.
pub fn take_binds(plan: &mut Plan, is_for_init: impl Fn(&Path) -> bool) -> Vec<(PathBuf, bool)> {
    let taken = plan.grants.extract_if(.., |grant| is_for_init(&grant.path));
    taken.map(|grant| (grant.path, grant.access == Access::Read)).collect()
}

/// A mount whose source has another path than its place in the sandbox.
pub struct Bind {
    pub source: PathBuf,
    pub place: PathBuf,
    pub is_writable: bool,
}

enum Mount<'a> {
    Grant(&'a Grant),
    /// The mount that holds a grant's hidden pins.
    UnderPins,
    Link(&'a Link),
    /// A file system that the sandbox has to itself, by its flag.
    Own(&'static str),
    Bind(&'a Bind),
    Device,
}

/// Each grant's mount, with the path by which it is sorted. A grant with [hidden pins](Plan::hidden_pins) is mounted
/// twice, with the pins in between.
fn grant_mounts(plan: &Plan) -> Vec<(&Path, Mount<'_>)> {
    let hidden = plan.hidden_pins();
    let mut mounts = Vec::new();
    for grant in plan.grants.iter().filter(|grant| !hidden.iter().any(|(_, pin)| pin.path == grant.path)) {
        let path = grant.path.as_path();
        let mut pins = hidden.iter().filter(|(above, _)| above.path == path).peekable();
        if pins.peek().is_some() {
            mounts.push((path, Mount::UnderPins));
        }
        mounts.extend(pins.map(|(_, pin)| (path, Mount::Grant(pin))));
        mounts.push((path, Mount::Grant(grant)));
    }
    mounts
}

/// The options, without the command. A grant in `descriptors` is mounted from there, and any other by its
/// path.
pub fn arguments(plan: &Plan, descriptors: &HashMap<PathBuf, RawFd>, binds: &[Bind]) -> Vec<OsString> {
    let mut mounts = grant_mounts(plan);
    mounts.extend(plan.links.iter().map(|link| (&*link.path, Mount::Link(link))));
    let own = [(Path::new("/proc"), "--proc"), (Path::new("/dev"), "--dev"), (temp_dir(plan), "--tmpfs")];
    mounts.extend(own.map(|(path, flag)| (path, Mount::Own(flag))));
    mounts.extend(binds.iter().map(|bind| (&*bind.place, Mount::Bind(bind))));
    mounts.extend(plan.devices.iter().map(|device| (&**device, Mount::Device)));
    // A later mount covers an earlier one, so parents go first.
    mounts.sort_by_key(|(path, _)| *path);

    let mut arguments: Vec<OsString> = ISOLATION.map(OsString::from).into();
    let mut push = |flag: &str, source: Option<&OsStr>, path: &Path| {
        arguments.extend(
            [Some(flag.as_ref()), source, Some(path.as_os_str())].into_iter().flatten().map(OsString::from),
        );
    };
    // These stay writable until whatever is granted inside them has its mount point.
    let mut sealed_last: Vec<&Path> = Vec::new();
    if plan.rule_for("/".as_ref()).is_none() {
        sealed_last.push(Path::new("/"));
    }
    for (path, mount) in mounts {
        match mount {
            Mount::Own(flag) => push(flag, None, path),
            Mount::UnderPins => push("--bind", Some(path.as_ref()), path),
            Mount::Link(link) => push("--symlink", Some(link.target.as_ref()), path),
            Mount::Device => push("--dev-bind", Some(path.as_ref()), path),
            Mount::Bind(Bind { source, is_writable, .. }) => {
                push(if *is_writable { "--bind" } else { "--ro-bind" }, Some(source.as_ref()), path)
            }
            Mount::Grant(Grant { access: Access::Deny, is_dir: true, .. }) => {
                push("--tmpfs", None, path);
                sealed_last.push(path);
            }
            // The mount allows no devices, so opening this fails rather than reads as empty.
            Mount::Grant(Grant { access: Access::Deny, .. }) => {
                push("--ro-bind", Some("/dev/null".as_ref()), path)
            }
            Mount::Grant(grant) => {
                let flag = if grant.access == Access::Write { "--bind" } else { "--ro-bind" };
                let path = &grant.path;
                match descriptors.get(path) {
                    Some(fd) => push(&format!("{flag}-fd"), Some(fd.to_string().as_ref()), path),
                    None => push(flag, Some(path.as_ref()), path),
                }
            }
        }
    }
    for path in sealed_last {
        push("--remount-ro", None, path);
    }
    arguments
}

pub fn gaps(plan: &Plan) -> BTreeSet<Protection> {
    let mut gaps = BTreeSet::new();
    if !plan.absent.is_empty() {
        gaps.insert(Protection::AbsentPath);
    }
    if plan.covers().any(|cover| !cover.is_dir) {
        gaps.insert(Protection::ReplacedByHost);
    }
    gaps
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(grants: &[(&str, Access, bool)]) -> Plan {
        let grant = |&(path, access, is_dir): &(&str, _, _)| Grant {
            path: path.into(),
            access,
            is_dir,
            origin: Origin::Request,
        };
        Plan { grants: grants.iter().map(grant).collect(), ..Plan::default() }
    }

    fn line(plan: &Plan, descriptors: &HashMap<PathBuf, RawFd>) -> String {
        arguments(plan, descriptors, &[])[ISOLATION.len()..].join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn mounts_parents_first_and_seals_masks_last() {
        let mut plan = plan(&[
            ("/tmp/ws", Access::Write, true),
            ("/tmp/ws/.env", Access::Deny, false),
            ("/tmp/ws/keys", Access::Deny, true),
            ("/tmp/ws/keys/public", Access::Read, true),
            ("/usr", Access::Read, true),
        ]);
        plan.links.push(Link { path: "/bin".into(), target: "usr/bin".into() });
        assert_eq!(
            line(&plan, &[("/tmp/ws".into(), 7)].into()),
            "--symlink usr/bin /bin --dev /dev --proc /proc --tmpfs /tmp --bind-fd 7 /tmp/ws \
             --ro-bind /dev/null /tmp/ws/.env --tmpfs /tmp/ws/keys --ro-bind /tmp/ws/keys/public /tmp/ws/keys/public \
             --ro-bind /usr /usr --remount-ro / --remount-ro /tmp/ws/keys"
        );
        assert_eq!(gaps(&plan), [Protection::ReplacedByHost].into());
    }

    #[test]
    fn init_may_bind_only_what_shows_nothing_new_and_closes_no_grant() {
        let plan = plan(&[
            ("/", Access::Write, true),
            ("/tmp", Access::Write, true),
            ("/tmp/pinned", Access::Write, true),
            ("/tmp/pinned/denied", Access::Deny, true),
            ("/tmp/pinned/denied/shown", Access::Read, true),
            ("/tmp/pinned/holds", Access::Read, true),
            ("/tmp/pinned/holds/writable", Access::Write, true),
            ("/tmp/pinned/protected", Access::Read, false),
        ]);
        let paths: Vec<_> = plan.in_place().map(|grant| grant.path.to_str().unwrap()).collect();
        assert_eq!(paths, ["/tmp/pinned", "/tmp/pinned/protected"]);
    }

    #[test]
    fn the_hosts_root_and_tmp_leave_the_sandbox_its_own_directories() {
        let plan = plan(&[("/", Access::Read, true), ("/tmp", Access::Write, true)]);
        assert_eq!(
            line(&plan, &HashMap::new()),
            "--ro-bind / / --dev /dev --tmpfs /dev/tmp --proc /proc --bind /tmp /tmp"
        );
        assert!(gaps(&plan).is_empty());
    }
}
