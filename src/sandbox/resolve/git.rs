//! What git needs outside a workspace: the repository of a linked worktree or a submodule, and the user's name.
//! git itself is never run, since an agent may have written its config.

use std::{
    fs::File,
    io::Read,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use crate::sandbox::walk::walk;

const MAX_FILE: u64 = 256 << 10;

/// The git directories behind `workspace/.git`, where that is a file: first the one to grant, and then any
/// inside it that has settings of its own. An agent can write that file, so the directory must point back.
pub fn outside_directories(workspace: &Path) -> Vec<PathBuf> {
    let dot_git = workspace.join(".git");
    let named = read(&dot_git).and_then(|text| Some(workspace.join(text.strip_prefix("gitdir:")?.trim())));
    let Some(own) = named.map(|named| walk(&named).real).filter(|own| !own.starts_with(workspace)) else {
        return Vec::new();
    };
    let leads_to = |written: Option<String>, wanted: &Path| {
        written.is_some_and(|path| walk(&own.join(path.trim())).real == wanted)
    };
    // A worktree's directory is COMMON/worktrees/NAME. Its place says where COMMON is; no file is believed on that.
    let common = own.parent().filter(|parent| parent.ends_with("worktrees")).and_then(Path::parent);
    match common {
        Some(common) if leads_to(read(&own.join("gitdir")), &dot_git) && common.join("objects").is_dir() => {
            vec![common.into(), own]
        }
        _ if leads_to(
            read(&own.join("config")).and_then(|config| setting(&config, "core", "worktree")),
            workspace,
        ) =>
        {
            vec![own]
        }
        _ => Vec::new(),
    }
}

/// A system-level config that gives git the user's name and address, if they have set either. At that level a
/// repository's own setting still wins.
pub fn identity_config(real_home: &Path) -> Option<String> {
    let global = [".config/git/config", ".gitconfig"]
        .map(|name| read(&real_home.join(name)).unwrap_or_default())
        .join("\n");
    let line = |key| setting(&global, "user", key).map(|value| format!("\t{key} = {value}\n"));
    let identity: String = ["name", "email"].into_iter().filter_map(line).collect();
    (!identity.is_empty()).then(|| format!("[include]\n\tpath = /etc/gitconfig\n[user]\n{identity}"))
}

/// The last value of a key, as it is written.
fn setting(config: &str, section: &str, key: &str) -> Option<String> {
    let (mut inside, mut found) = (false, None);
    for line in config.lines().map(str::trim) {
        if let Some(header) = line.strip_prefix('[') {
            inside = header.split(']').next().is_some_and(|name| name.trim().eq_ignore_ascii_case(section));
        } else if let Some((name, value)) = line.split_once('=').filter(|_| inside) {
            found = name.trim().eq_ignore_ascii_case(key).then(|| value.trim().to_owned()).or(found);
        }
    }
    found.filter(|value| !value.ends_with('\\'))
}

/// Never waits, even if an agent has left a pipe there.
fn read(path: &Path) -> Option<String> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    let mut text = String::new();
    file.metadata().ok().filter(|found| found.is_file())?;
    file.take(MAX_FILE).read_to_string(&mut text).ok().map(|_| text)
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_a_key_from_its_own_section_alone() {
        let config = "[alias]\nname = x\n[User]\n\tName = Old\n\tname = \"A B\"\n[user \"work\"]\nname = y\n";
        assert_eq!(super::setting(config, "user", "name").as_deref(), Some("\"A B\""));
        assert_eq!(super::setting(config, "user", "email"), None);
    }
}
