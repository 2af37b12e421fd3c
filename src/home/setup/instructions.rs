//! Reads a file of instructions, and those that it imports with `@PATH`.

use std::path::{Path, PathBuf};

use super::reader::{MAX_FILE, Reader, Unread, in_home, inside, read};
use crate::{
    home::{OwnEntry, document::decode, layout},
    model::Cli,
    workspace::git_config::user::view::HostFile,
};

/// As far as claude and gemini go.
const MAX_DEPTH: usize = 5;
const MAX_IMPORTS: usize = 100;

/// The paths after an `@`, outside code. Pure.
fn imports(text: &str) -> Vec<String> {
    let prose = text.split("```").step_by(2).flat_map(str::lines).flat_map(|line| line.split('`').step_by(2));
    let words = prose.flat_map(|part| {
        let words: Vec<_> =
            part.replace("\\ ", "\0").split_whitespace().map(|word| word.replace('\0', " ")).collect();
        words
    });
    words
        .filter_map(|word| Some(word.strip_prefix('@')?.split('#').next()?.to_owned()))
        .filter(|it| !it.is_empty())
        .collect()
}

impl Reader<'_> {
    pub(super) fn instructions(&mut self, path: &Path) -> Result<(), Unread> {
        let private = self.private(path)?.map(|file| read(&file, MAX_FILE)).transpose()?.unwrap_or_default();
        if let Some(file) = self.users(path)? {
            self.document(Some(path), &self.users_path(path), &file, 0)?;
        }
        if !private.is_empty() {
            let both = match self.setup.files.remove(path) {
                Some(OwnEntry::File(users)) => [&users[..], b"\n\n", &private].concat(),
                _ => private,
            };
            self.put(path, OwnEntry::File(both));
        }
        Ok(())
    }

    /// Gives the run a copy of `file` at `place` in its home, or without a place the file itself. The user named it as
    /// `written`, which may be a link.
    pub(super) fn document(
        &mut self,
        place: Option<&Path>,
        written: &Path,
        file: &HostFile,
        depth: usize,
    ) -> Result<(), Unread> {
        let bytes = self.without_tokens(read(file, MAX_FILE)?, file.path());
        let follows_imports =
            self.home.cli != Cli::Codex && self.home.cli != Cli::Opencode && depth < MAX_DEPTH;
        let named = if follows_imports { imports(&decode(&bytes)) } else { Vec::new() };
        match place {
            Some(place) => self.put(place, OwnEntry::File(bytes)),
            None => self.setup.grants.push(written.into()),
        }
        if named.len() > MAX_IMPORTS {
            self.warn(format!("the agent gets only the first {MAX_IMPORTS} files that {written:?} imports"));
        }
        let mut parts = layout::of(self.home.cli).parts.iter();
        let is_main = parts.any(|(part, _)| place == Some(Path::new(part)));
        // Someone else may have written a command or a subagent, and it must not reach for the user's other files.
        for import in named.iter().take(MAX_IMPORTS).filter(|import| is_main || import.ends_with(".md")) {
            if let Err(unread) =
                self.import(import, place, [file.path(), written], file.is_trusted, depth + 1)
            {
                self.warn_of(unread);
            }
        }
        Ok(())
    }

    /// Gives the run the document that a file names as `import`. That file is at `place` in the run's home, and at each
    /// of `paths` on the host.
    pub(super) fn import(
        &mut self,
        import: &str,
        place: Option<&Path>,
        paths: [&Path; 2],
        is_trusted: bool,
        depth: usize,
    ) -> Result<(), Unread> {
        let (candidates, wanted): (Vec<PathBuf>, _) = match in_home(import) {
            Some(rest) => (vec![self.view.real_home.join(rest)], Some(PathBuf::from(rest))),
            None => {
                let relative = place.filter(|_| !import.starts_with('/'));
                (
                    paths.map(|path| path.with_file_name("").join(import)).into(),
                    relative.map(|it| it.with_file_name("").join(import)),
                )
            }
        };
        let Some(written) = candidates.iter().find(|path| path.is_file()) else { return Ok(()) };
        let Some(file) = self.find(written, is_trusted)? else { return Ok(()) };
        let outside =
            || Unread(written.clone(), "its relative path leaves the home; name it by its full path".into());
        let place = wanted.map(|wanted| inside(&wanted).ok_or_else(outside)).transpose()?;
        let is_done = match &place {
            Some(place) => self.setup.files.contains_key(place),
            None => self.setup.grants.contains(written),
        };
        if is_done { Ok(()) } else { self.document(place.as_deref(), written, &file, depth) }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_import_is_a_word_outside_code() {
        let text = "See @a.md and\r\n- @~/my\\ notes/b.md#part, me@c.test `@d.md`\n```\n@e.md\n```\n@/f.md";
        assert_eq!(super::imports(text), ["a.md", "~/my notes/b.md", "/f.md"]);
    }
}
