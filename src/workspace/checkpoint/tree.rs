//! What a checkpoint says of each path. These types are stored, so a change to them needs a new version of the store.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::Path,
};

use borsh::{BorshDeserialize, BorshSerialize};

/// A SHA-256 digest.
pub type Hash = [u8; 32];
/// A file's name or path, which need not be UTF-8.
pub type Name = Vec<u8>;
/// A directory's entries. A checkpoint is one too, whose names are the absolute paths of the directories that it covers.
pub type Tree = BTreeMap<Name, Node>;

#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub enum Node {
    File {
        access: Access,
        stamp: Stamp,
        /// Whether any later write would change the stamp. One within the same tick of the clock would not.
        is_settled: bool,
        content: Hash,
    },
    Directory {
        access: Access,
        tree: Hash,
    },
    Link {
        target: Name,
    },
    /// Only a file has a stamp.
    Skipped {
        reason: SkipReason,
        stamp: Option<Stamp>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Access {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
}

/// Tells whether a file has changed, without reading it. Times are in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Stamp {
    pub inode: u64,
    pub size: u64,
    pub modified: i64,
    /// The inode's change time, which a program cannot set.
    pub changed: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub enum SkipReason {
    Denied,
    Rebuildable,
    Policy,
    TooLarge,
    NoRoom,
    Unreadable,
    TooDeep,
    Crowded,
    Special,
}

impl SkipReason {
    pub fn words(self) -> &'static str {
        match self {
            Self::Denied => "denied",
            Self::Rebuildable => "rebuildable",
            Self::Policy => "in checkpoint.skip",
            Self::TooLarge => "too large for checkpoint.max_size",
            Self::NoRoom => "no room in the store",
            Self::Unreadable => "unreadable",
            Self::TooDeep => "nested too deeply",
            Self::Crowded => "too many entries",
            Self::Special => "a socket, pipe or device",
        }
    }
}

impl Node {
    pub fn skipped(reason: SkipReason) -> Self {
        Self::Skipped { reason, stamp: None }
    }

    pub fn tree(&self) -> Option<&Hash> {
        match self {
            Self::Directory { tree, .. } => Some(tree),
            _ => None,
        }
    }

    pub fn stamp(&self) -> Option<&Stamp> {
        match self {
            Self::File { stamp, .. } => Some(stamp),
            Self::Skipped { stamp, .. } => stamp.as_ref(),
            _ => None,
        }
    }
}

pub fn skip_reason(node: Option<&Node>) -> Option<SkipReason> {
    match node {
        Some(Node::Skipped { reason, .. }) => Some(*reason),
        _ => None,
    }
}

pub fn is_directory(node: Option<&Node>) -> bool {
    node.and_then(Node::tree).is_some()
}

/// Whether a path is the same in two checkpoints, apart from what is below it. `None` is a path that does not exist.
pub fn is_alike(one: Option<&Node>, other: Option<&Node>) -> bool {
    use Node::*;
    let (Some(one), Some(other)) = (one, other) else { return one.is_none() && other.is_none() };
    match (one, other) {
        (File { access: a, content: x, .. }, File { access: b, content: y, .. }) => {
            a.mode == b.mode && x == y
        }
        (Directory { access: a, .. }, Directory { access: b, .. }) => a.mode == b.mode,
        (Link { target: a }, Link { target: b }) => a == b,
        (Skipped { .. }, Skipped { .. }) => one.stamp() == other.stamp(),
        (Skipped { .. }, File { .. }) | (File { .. }, Skipped { .. }) => one.stamp() == other.stamp(),
        _ => false,
    }
}

/// Whether there is no need to look below a path. Two directories that are not identical may still hold the same.
pub fn is_identical(one: Option<&Node>, other: Option<&Node>) -> bool {
    is_alike(one, other) && one.and_then(Node::tree) == other.and_then(Node::tree)
}

pub fn names_in<'a>(one: &'a Tree, other: &'a Tree) -> BTreeSet<&'a Name> {
    one.keys().chain(other.keys()).collect()
}

pub fn as_path(name: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(name))
}

pub fn as_name(path: &Path) -> Name {
    path.as_os_str().as_bytes().into()
}
