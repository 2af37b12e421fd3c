//! Keeps git from taking an unchanged private copy for a changed file.
//!
//! The index records each file's inode, and a copy has another. Most of git's commands then compare the contents, but a
//! few trust the index. Init tells only those to look at the size and the time alone, since with that setting `git add`
//! could miss a file that was swapped for another.

use std::path::PathBuf;

/// For a file that the run's git config includes if it exists.
pub const IGNORE_INODES: &str = "[core]\n\tcheckStat = minimal\n";
/// More words than come before a subcommand and its options.
pub const MAX_WORDS: usize = 32;

/// Whether git, started with `words`, trusts the index. Pure.
pub fn trusts_the_index(words: &[PathBuf]) -> bool {
    let mut words = words.iter().skip(1).map(|word| word.as_os_str().to_str().unwrap_or_default());
    while let Some(word) = words.next() {
        match word {
            "-C" | "-c" | "--git-dir" | "--work-tree" => drop(words.next()),
            _ if word.starts_with('-') => {}
            "reset" => return words.any(|word| word == "--keep"),
            _ => return matches!(word, "diff-index" | "diff-files" | "sparse-checkout" | "apply"),
        }
    }
    false
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_subcommand_decides() {
        let cases = [
            ("git diff-index --quiet HEAD", true),
            ("git -C add --no-pager -c a=b sparse-checkout set x", true),
            ("git reset -q --keep main", true),
            ("git reset --hard", false),
            ("git stash apply", false),
            ("git -C apply add diff-index", false),
            ("git", false),
        ];
        for (line, expected) in cases {
            let words: Vec<_> = line.split(' ').map(Into::into).collect();
            assert_eq!(super::trusts_the_index(&words), expected, "{line}");
        }
    }
}
