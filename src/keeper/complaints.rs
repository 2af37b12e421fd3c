//! Finds the paths that a program's error message complains of. Pure.

use crate::sandbox::verdict::Complaint;

/// Where a message has its path, unless that is in quotes.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Before,
    After,
    /// zsh puts it after the error, and most others before.
    Either,
}

/// In lower case, each with whether it can also mean that the path is there and may not be written. Each needs one
/// of the words that [`ErrorLines`](super::error_lines::ErrorLines) looks for.
const ERRORS: [(&str, Place, bool); 25] = [
    ("read-only file system", Place::Either, true),
    ("permission denied", Place::Either, true),
    ("operation not permitted", Place::Either, true),
    ("accessdeniedexception", Place::After, true),
    ("no such file or directory", Place::Either, false),
    ("no such file", Place::Before, false),
    ("nosuchfileexception", Place::After, false),
    ("directory nonexistent", Place::Before, false),
    ("required file not found", Place::Before, false),
    ("command not found", Place::Either, false),
    ("file not found", Place::Either, false),
    ("directory not found", Place::Either, false),
    (": not found", Place::Before, false),
    ("does not exist", Place::Before, false),
    ("cannot find module", Place::After, false),
    ("can't cd to", Place::After, false),
    ("no rule to make target", Place::After, false),
    ("unable to access jarfile", Place::After, false),
    // pnpm goes on only with the store from which it has filled `node_modules`.
    ("linked from the store at", Place::After, true),
    // cargo and rustc give the cause some lines further down.
    ("failed to create directory", Place::After, true),
    ("failed to write", Place::After, true),
    ("failed to open", Place::After, false),
    ("failed to read", Place::After, false),
    ("couldn't read", Place::After, false),
    ("could not find", Place::After, false),
];
/// What may stand between a path and its error.
const FILLERS: [&str; 7] = [
    "bad interpreter",
    "cannot execute",
    "cannot open shared object file",
    "can't open",
    "cannot open",
    "not accessible",
    "[errno 2]",
];
const WRITING: [&str; 9] =
    ["creat", "mkdir", "touch", "writ", "remov", "unlink", "renam", "read-only", "linked from"];
const LOADER: &str = ": error while loading shared libraries";

/// The paths that a line may be complaining of: any in quotes, and the one next to the error.
pub fn in_line(line: &str) -> Vec<Complaint> {
    let lower = line.to_ascii_lowercase();
    let Some((at, (error, place, forbidden))) = ERRORS.iter().find_map(|it| Some((lower.find(it.0)?, *it)))
    else {
        return Vec::new();
    };
    // An apostrophe, as in "can't", opens nothing.
    let plain = line.replace("n't", "nt");
    let mut paths: Vec<&str> = plain.split(['\'', '"', '‘', '’', '`']).skip(1).step_by(2).take(2).collect();
    let (before, after) = (&line[..at], &line[at + error.len()..]);
    let bare = match place {
        Place::Before => path_before(before),
        Place::After => path_after(after),
        Place::Either if after.starts_with(": ") => path_after(after),
        Place::Either => path_before(before),
    };
    let is_quoted = bare.contains(['\'', '"', '‘', '’', '`']);
    if paths.is_empty() || (looks_like_path(bare) && !is_quoted) {
        paths.push(bare);
    }
    let complaint = |path: &str| {
        let words = lower.replace(&path.to_ascii_lowercase(), "");
        Complaint { path: path.into(), writing: WRITING.iter().any(|word| words.contains(word)), forbidden }
    };
    paths.into_iter().filter(|path| !path.is_empty() && !path.contains('\0')).map(complaint).collect()
}

/// The program that the dynamic loader could not start, if the line says so.
pub fn unloaded_program(line: &str) -> Option<&str> {
    Some(path_before(line.split_once(LOADER)?.0))
}

fn looks_like_path(text: &str) -> bool {
    ["/", "./", "../", "~/"].iter().any(|start| text.starts_with(start))
}

/// The path at the end of `text`. It may have spaces, if it starts as only a path does.
fn path_before(text: &str) -> &str {
    let mut text = text.trim_end_matches([' ', ':', '(', ',']);
    for filler in FILLERS {
        if text.to_ascii_lowercase().ends_with(filler) {
            text = text[..text.len() - filler.len()].trim_end_matches([' ', ':']);
        }
    }
    let clause = text.rsplit(": ").next().unwrap_or_default().rsplit("  ").next().unwrap_or_default();
    let starts =
        || [0].into_iter().chain(clause.match_indices(' ').map(|(at, _)| at + 1)).map(|at| &clause[at..]);
    starts().rfind(|rest| looks_like_path(rest)).or(starts().next_back()).unwrap_or_default()
}

fn path_after(text: &str) -> &str {
    let text = text.trim_start_matches([' ', ':']);
    text.split(": ").next().unwrap_or_default().split("  ").next().unwrap_or_default().trim_end()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_path_is_found_in_each_programs_way_of_complaining() {
        let cases = [
            ("cat: /srv/a: No such file or directory", "/srv/a"),
            ("cat: .env: Permission denied", ".env"),
            ("sh: 1: cannot create /srv/new: Directory nonexistent", "/srv/new writing"),
            ("/bin/sh: line 1: out.txt: Read-only file system", "out.txt writing"),
            ("   /bin/bash: line 1: /srv/my dir/a: No such file or directory  ", "/srv/my dir/a"),
            ("zsh: no such file or directory: /srv/a", "/srv/a"),
            ("sh: 1: cd: can't cd to /srv/a", "/srv/a"),
            ("bash: ./run: /srv/python: bad interpreter: No such file or directory", "/srv/python"),
            ("bash: ./run: cannot execute: required file not found", "./run"),
            ("mkdir: cannot create directory ‘/srv/my dir’: Read-only file system", "/srv/my dir writing"),
            ("PermissionError: [Errno 13] Permission denied: '/srv/writer'", "/srv/writer"),
            ("python3: can't open file '/srv/x.py': [Errno 2] No such file or directory", "/srv/x.py"),
            ("Error: ENOENT: no such file or directory, open '/srv/a.json'", "/srv/a.json"),
            ("sh: 1: /srv/tool: not found", "/srv/tool"),
            ("go: reading ../a/go.mod: open /srv/a/go.mod: no such file or directory", "/srv/a/go.mod"),
            ("main.go:3:8: a@v0: replacement directory ../a does not exist", "../a"),
            ("  failed to read `/srv/a/Cargo.toml`", "/srv/a/Cargo.toml"),
            (r#"Exception in thread "main" java.nio.file.AccessDeniedException: /srv/a b"#, "main/srv/a b"),
            ("java.io.FileNotFoundException: /srv/a (No such file or directory)", "/srv/a"),
            ("Error: Unable to access jarfile /srv/a.jar", "/srv/a.jar"),
            ("make: *** No rule to make target '/srv/a.c'.  Stop.", "/srv/a.c"),
            (
                "a: error while loading shared libraries: libb.so: cannot open shared object file: No such file",
                "libb.so",
            ),
            ("all is well in /srv/a", ""),
        ];
        for (line, expected) in cases {
            let found =
                super::in_line(line).into_iter().map(|it| it.path + if it.writing { " writing" } else { "" });
            assert_eq!(found.collect::<String>(), expected, "{line}");
        }
    }
}
