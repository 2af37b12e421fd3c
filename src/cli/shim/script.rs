//! The shims' files: making them, finding them again, and removing them.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{OpenOptionsExt, symlink},
    path::{self, Path, PathBuf},
    process,
};

use crate::{
    cli::Failure,
    model::hex_digest,
    sandbox::{SHIM_HEADER, is_shim},
    sys::{disk, layout::Layout},
};

pub struct Shims {
    pub default_dir: PathBuf,
    /// Has a link to each shim, wherever that is.
    links: PathBuf,
}

impl Shims {
    pub fn of_user() -> Result<Self, Failure> {
        let data = Layout::data_dir()?;
        Ok(Self { default_dir: data.join("shims"), links: data.join("shim-links") })
    }

    pub fn installed(&self) -> io::Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        if self.links.try_exists()? {
            for link in fs::read_dir(&self.links)? {
                paths.push(fs::read_link(link?.path())?);
            }
        }
        paths.retain(|path| is_shim(path));
        paths.sort();
        Ok(paths)
    }

    pub fn install(
        &self,
        path: &Path,
        adapter: &str,
        socket: Option<&Path>,
        flags: &[OsString],
    ) -> Result<(), Failure> {
        if path.symlink_metadata().is_ok() && !is_shim(path) {
            return Err(Failure::Usage(format!(
                "{path:?} is not a shim, so pinfold does not replace it; choose another directory with --dir"
            )));
        }
        // The value of a variable may be a secret.
        let sets_variable = |word: &str| word.strip_prefix("--env=").is_some_and(|it| it.contains('='));
        let mode =
            if flags.iter().any(|word| sets_variable(&word.to_string_lossy())) { 0o700 } else { 0o755 };
        replace(path, &script(adapter, socket, flags)?, mode)
            .map_err(|error| Failure::Usage(format!("cannot write {path:?}: {error}")))?;
        fs::create_dir_all(&self.links)?;
        disk::remove_file(&self.link_to(path))?;
        Ok(symlink(path, self.link_to(path))?)
    }

    pub fn remove(&self, path: &Path) -> Result<(), Failure> {
        if !is_shim(path) {
            return Err(Failure::Usage(format!("{path:?} is not a shim, so pinfold does not remove it")));
        }
        fs::remove_file(path).map_err(|error| Failure::Usage(format!("cannot remove {path:?}: {error}")))?;
        Ok(disk::remove_file(&self.link_to(path))?)
    }

    fn link_to(&self, path: &Path) -> PathBuf {
        self.links.join(hex_digest(&[path.as_os_str().as_encoded_bytes()]))
    }
}

/// It names its daemon, because an SDK may start it with an environment of its own.
fn script(adapter: &str, socket: Option<&Path>, flags: &[OsString]) -> io::Result<Vec<u8>> {
    let mut script =
        [SHIM_HEADER, "pinfold_cli=", adapter, "\n", include_str!("shim.sh")].concat().into_bytes();
    if let Some(layout) = Layout::private() {
        script.extend(
            [b"export PINFOLD_HOME=".as_slice(), &*quoted(&[layout.config_dir.into()])?, b"\n"].concat(),
        );
    }
    let mut words: Vec<OsString> = vec![env::current_exe()?.into(), "shim".into(), "exec".into()];
    if let Some(socket) = socket {
        words.extend([OsString::from("--socket"), path::absolute(socket)?.into()]);
    }
    words.extend_from_slice(flags);
    script.extend([b"exec ".as_slice(), &*quoted(&words)?, b" \"$pinfold_cli\" -- \"$@\"\n"].concat());
    Ok(script)
}

fn quoted(words: &[OsString]) -> io::Result<Vec<u8>> {
    shlex::bytes::try_join(words.iter().map(|word| word.as_encoded_bytes())).map_err(io::Error::other)
}

/// In one step, since the shim may be in use.
fn replace(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let draft = path.with_file_name(format!(".pinfold-{}", process::id()));
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let mut file = File::options().write(true).create_new(true).mode(mode).open(&draft)?;
    let written = file.write_all(bytes);
    drop(file);
    let replaced = written.and_then(|()| fs::rename(&draft, path));
    disk::remove_file(&draft)?;
    replaced
}
