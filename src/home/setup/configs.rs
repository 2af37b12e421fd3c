//! Reads the configs: the private home's version of each, and the user's over it.

use std::{io::Read, path::Path};

use super::reader::{MAX_FILE, Reader, Unread, read};
use crate::{
    home::{
        OwnEntry,
        document::{Node, decode},
        entries,
        layout::StateKeys,
        run_home::MAX_STATE,
    },
    sys::disk,
    workspace::git_config::user::view::HostFile,
};

fn parse(path: &Path, file: &HostFile, limit: u64) -> Result<Node, Unread> {
    Node::parse(path, &read(file, limit)?).map_err(|why| Unread(file.path().into(), why))
}

/// The name and the value in a line of a `.env` file. Libraries for these files would put in the keeper's own variables.
fn variable_of(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.trim_start_matches("export ").split_once('=')?;
    let (name, value) = (name.trim(), value.trim());
    let value = match value.chars().next() {
        Some(quote @ ('"' | '\'')) => value[1..].rsplit_once(quote)?.0,
        _ => value.split(" #").next()?.trim_end(),
    };
    let is_name = name.len() <= 64 && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then_some((name, value))
}

impl Reader<'_> {
    pub(super) fn config(&mut self, path: &Path) -> Result<(), Unread> {
        let private = self.private(path)?.map(|file| parse(path, &file, MAX_FILE)).transpose()?;
        let mut users = None;
        if let Some(file) = self.users(path)? {
            users = Some(self.take_in(parse(path, &file, MAX_FILE)?, path, &file));
        }
        if private.is_none() && users.is_none() {
            return Ok(());
        }
        let config = self.combine(path, private.unwrap_or_default(), users.unwrap_or_default());
        self.put_config(path, &config)
    }

    /// Makes one of the user's configs fit for the run, and notes what it needs. `path` is its place in the home.
    pub(super) fn take_in(&mut self, mut config: Node, path: &Path, file: &HostFile) -> Node {
        if let Some(projects) = config.table_mut(&["projects"]) {
            let workspace = self.workspace;
            // claude keeps a worktree's settings under the main checkout.
            let main = workspace.repository.as_ref().and_then(|repository| repository.common.parent());
            projects.retain(|project, _| {
                let project = Path::new(project);
                workspace.cwd.starts_with(project) || Some(project) == main
            });
        }
        self.remove_secrets(&mut config, file.path(), file.is_trusted);
        self.adjust(&mut config, file.path());
        self.note_mentions(&config, "", path, file);
        if let Some(Node::Table(variables)) = config.get(&["env"]) {
            let texts =
                variables.iter().filter_map(|(name, value)| Some((name.clone(), value.text()?.into())));
            self.variables.0.extend(texts);
        }
        self.setup.has_credential |= self.agent.keys.iter().any(|key| self.variables.get(key).is_some())
            || config.get(&["apiKeyHelper"]).or(config.get(&["model_provider"])).is_some();
        config
    }

    pub(super) fn put_config(&mut self, path: &Path, config: &Node) -> Result<(), Unread> {
        let bytes = config.render(path).map_err(|why| Unread(self.users_path(path), why))?;
        self.put(path, OwnEntry::File(bytes));
        Ok(())
    }

    pub(super) fn variables(&mut self, path: &Path) -> Result<(), Unread> {
        self.copy_from_private_home(path)?;
        let Some(file) = self.users(path)? else { return Ok(()) };
        let mut config = Node::default();
        for (number, line) in decode(&read(&file, MAX_FILE)?).lines().map(str::trim).enumerate() {
            match variable_of(line) {
                _ if line.is_empty() || line.starts_with('#') => {}
                Some((name, value)) => config.set(&["env", name], Node::Text(value.into())),
                None => self.warn(format!(
                    "the agent does not get line {} of {:?}, because it is not a whole NAME=VALUE",
                    number + 1,
                    file.path()
                )),
            }
        }
        let mut config = self.take_in(config, path, &file);
        let mut bytes = match self.setup.files.remove(path) {
            Some(OwnEntry::File(private)) => private,
            _ => Vec::new(),
        };
        for (name, value) in config.table_mut(&["env"]).into_iter().flatten() {
            let value = value.text().unwrap_or_default();
            let quote = if value.contains('"') { '\'' } else { '"' };
            bytes.extend(format!("\n{name}={quote}{value}{quote}\n").bytes());
        }
        self.put(path, OwnEntry::File(bytes));
        Ok(())
    }

    /// Runs could always write the private home's version, so only its harmless keys count.
    pub(super) fn state(&mut self, path: &Path, keys: &StateKeys) -> Result<(), Unread> {
        let kept = disk::read_limited(&self.home.state_file(), MAX_STATE as usize).unwrap_or_default();
        let mut state = Node::parse(path, &kept).unwrap_or_default();
        let mut bytes = Vec::new();
        if let Ok(file) = entries::open(&self.home.shared, path)
            && file.take(MAX_STATE).read_to_end(&mut bytes).is_ok()
            && let Ok(private) = Node::parse(path, &bytes)
        {
            if private.get(&["mcpServers"]).is_some_and(|servers| *servers != Node::default()) {
                self.warn(format!(
                    "the agent does not get the MCP servers in {:?}, because a run could have added them; move them to {:?}",
                    self.home.shared.join(path),
                    self.users_path(path)
                ));
            }
            let mut private = private.pick(keys.kept);
            if let Some(projects) = private.table_mut(&["projects"]) {
                projects.retain(|project, _| self.workspace.cwd.starts_with(project));
            }
            state.merge(private);
        }
        self.put_config(path, &state)?;
        let Some(file) = self.users(path)? else { return Ok(()) };
        // What the user has answered in a run outweighs the defaults in their own file.
        let answers = state.pick(&["projects"]);
        state.merge(self.take_in(parse(path, &file, MAX_STATE)?.pick(keys.users), path, &file));
        state.merge(answers);
        self.put_config(path, &state)
    }
}
