//! Idempotency keys on a task's routes. A key is stored in the same write as the change that it asked for.

use super::{
    TaskError,
    record::{TaskRecord, UsedKey},
};
use crate::model::{RunId, Task, hex_digest};

/// The key of one request. It holds for one caller on one route of one task.
pub struct Key {
    pub caller: u32,
    pub route: &'static str,
    pub text: String,
    /// Of the request's fields.
    pub digest: String,
}

pub struct TaskReply {
    pub task: Task,
    /// Whether an earlier request with the same key had already taken effect.
    pub replayed: bool,
}

impl TaskReply {
    pub(super) fn new(task: Task) -> Self {
        Self { task, replayed: false }
    }

    pub(super) fn replayed(task: Task) -> Self {
        Self { task, replayed: true }
    }
}

impl TaskRecord {
    /// It is an error if the key came with another request.
    pub(super) fn is_repeat(&self, key: Option<&Key>) -> Result<bool, TaskError> {
        let Some(key) = key else { return Ok(false) };
        let is_same =
            |used: &&UsedKey| used.caller == key.caller && used.route == key.route && used.text == key.text;
        match self.keys.iter().find(is_same) {
            None => Ok(false),
            Some(used) if used.digest == self.salted(key) => Ok(true),
            Some(_) => Err(TaskError::KeyReused(self.id.clone())),
        }
    }

    pub(super) fn remember(&mut self, key: Option<&Key>, started: Option<&RunId>) {
        if let Some(key) = key {
            self.keys.push(UsedKey {
                caller: key.caller,
                route: key.route.into(),
                text: key.text.clone(),
                digest: self.salted(key),
                started: started.cloned(),
            });
        }
    }

    fn salted(&self, key: &Key) -> String {
        hex_digest(&[self.id.as_str().as_bytes(), key.digest.as_bytes()])
    }
}
