//! Brings a live run's private copy up to date with the host's files, as when the user switches branches.

use std::{io, path::Path};

use super::{
    content::{self, ConfigLock, Content, MAX_HELD, Name, read_tree},
    manifest::{ConfigTexts, PrivateCopy, differences, digests},
};
use crate::{
    model::{Chunk, CopyForm},
    workspace::{git_config::edit, is_absent},
};

/// Returns whether the host's files had changed.
pub fn refresh(directory: &Path, copy: &mut PrivateCopy) -> io::Result<bool> {
    let host = read_tree(&copy.root.path, &copy.left_out, MAX_HELD)?;
    // While the real path is gone, so is the mount over it.
    let is_same_form = match host.get(&Name::default()) {
        Some(Content::Directory) => copy.form == CopyForm::Directory,
        Some(Content::File { .. }) => copy.form != CopyForm::Directory,
        Some(Content::Link(_)) | None => false,
    };
    let changed = if is_same_form { differences(&copy.host, &digests(&host)) } else { Vec::new() };
    for name in &changed {
        let (path, new) = (name.below(&copy.path(directory)), host.get(name));
        if let (Some(texts), Some(new)) = (&mut copy.config, new) {
            let given = refresh_config(&path, &copy.root.path, texts, new)?;
            copy.given.insert(name.clone(), given.digest());
            copy.host.insert(name.clone(), new.digest());
            continue;
        }
        let present = content::read(&path)?;
        let has_run_changed = content::digest_of(present.as_ref()).as_ref() != copy.given.get(name);
        if has_run_changed && present.as_ref() != new {
            continue;
        }
        let done = match new {
            Some(new) => content::write(&path, new).map(drop),
            None => content::remove(&path),
        };
        match done {
            // The run has removed the directory that the file is in, or has files in the one that the host removed.
            Err(error) if is_absent(&error) => continue,
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {}
            done => done?,
        }
        for known in [&mut copy.host, &mut copy.given] {
            match new {
                Some(new) => known.insert(name.clone(), new.digest()),
                None => known.remove(name),
            };
        }
    }
    Ok(!changed.is_empty())
}

/// Makes the host's changes in the run's config at `path`. Returns what the run now counts as having been given.
fn refresh_config(path: &Path, real: &Path, texts: &mut ConfigTexts, host: &Content) -> io::Result<Content> {
    let new = host.bytes().unwrap_or_default();
    let unparsed = || io::Error::other("pinfold cannot parse it");
    // The run's git takes the first lock if it sees a link, and otherwise init takes the second for it.
    let (_beside, _itself) = (ConfigLock::take(path)?, content::lock(path)?);
    let present = content::read(path)?.ok_or_else(unparsed)?;
    let merged = edit::merge(&texts.host.0, new, present.bytes().unwrap_or_default()).ok_or_else(unparsed)?;
    let given = edit::merge(&texts.host.0, new, &texts.given.0).ok_or_else(unparsed)?;
    content::write(path, &host.with_bytes(merged.text))?;
    // A git in the run may have read the old text, and be about to replace the new. To take its lock would disturb the user.
    if ConfigLock::is_taken(real) {
        content::write(path, &present)?;
        return Err(io::ErrorKind::WouldBlock.into());
    }
    *texts = ConfigTexts { host: Chunk(new.into()), given: Chunk(given.text.clone()) };
    Ok(host.with_bytes(given.text))
}
