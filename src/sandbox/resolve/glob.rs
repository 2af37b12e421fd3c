//! Expands a path with globs in it, within bounds. `**` is any number of directories, and follows no link.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use globset::GlobMatcher;

use super::ResolveError;
use crate::model::compile_glob;

const MAX_ENTRIES: usize = 1_000_000;
const MAX_MATCHES: usize = 1000;

pub fn is_glob(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().iter().any(|byte| b"*?[{".contains(byte))
}

enum Part<'a> {
    Literal(&'a Path),
    /// A name is also matched as it is written, since `[id]` is a common one for a directory.
    Pattern(GlobMatcher, &'a Path),
    /// Apart, since compiling a pattern takes longer than most searches.
    AnyName,
    AnyDepth,
}

/// What `pattern` matches under `base`, whose own name is never read as a glob. A path without globs is
/// returned whether or not it exists.
pub fn expand(base: &Path, pattern: &Path) -> Result<Vec<PathBuf>, ResolveError> {
    if !is_glob(pattern) {
        // By its components, since an empty pattern would leave a slash at the end.
        return Ok(vec![base.join(pattern).components().collect()]);
    }
    let failed = |problem: String| ResolveError::Glob { pattern: base.join(pattern), problem };
    let part = |name| match Path::new(name) {
        name if name == Path::new("**") => Ok(Part::AnyDepth),
        name if name == Path::new("*") => Ok(Part::AnyName),
        name if is_glob(name) => {
            compile_glob(&name.to_string_lossy(), false).map(|glob| Part::Pattern(glob, name))
        }
        name => Ok(Part::Literal(name)),
    };
    let mut parts =
        pattern.iter().map(part).collect::<Result<Vec<_>, _>>().map_err(|error| failed(error.to_string()))?;
    // A rule on a directory covers all of it, so `keys/**` needs no search.
    while parts.pop_if(|last| matches!(last, Part::AnyDepth)).is_some() {}

    let (mut ahead, mut found, mut seen) = (vec![(base.to_owned(), 0)], Vec::new(), 0);
    while let Some((path, at)) = ahead.pop() {
        match parts.get(at) {
            None => found.extend(fs::symlink_metadata(&path).is_ok().then_some(path)),
            Some(Part::Literal(name)) => ahead.push((path.join(name), at + 1)),
            Some(part) => {
                for entry in
                    entries(&path).map_err(|error| failed(format!("cannot list {path:?}: {error}")))?
                {
                    seen += 1;
                    match (part, entry.file_name()) {
                        (Part::Pattern(glob, written), name)
                            if glob.is_match(&name) || name == written.as_os_str() =>
                        {
                            ahead.push((entry.path(), at + 1));
                        }
                        (Part::AnyName, _) => ahead.push((entry.path(), at + 1)),
                        (Part::AnyDepth, _) if entry.file_type().is_ok_and(|kind| kind.is_dir()) => {
                            ahead.push((entry.path(), at))
                        }
                        _ => {}
                    }
                }
                ahead.extend(matches!(part, Part::AnyDepth).then_some((path, at + 1)));
            }
        }
        if seen > MAX_ENTRIES || found.len() > MAX_MATCHES {
            return Err(failed(format!(
                "it searches over {MAX_ENTRIES} names or matches over {MAX_MATCHES}; name a directory"
            )));
        }
    }
    found.sort();
    found.dedup();
    Ok(found)
}

/// A directory that the user owns and has closed is an error, since a run could open it again.
fn entries(directory: &Path) -> io::Result<Vec<fs::DirEntry>> {
    let owned = || fs::metadata(directory).is_ok_and(|found| found.uid() == nix::unistd::geteuid().as_raw());
    match fs::read_dir(directory) {
        Ok(entries) => Ok(entries.flatten().collect()),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied && owned() => Err(error),
        Err(_) => Ok(Vec::new()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_names_at_the_depth_that_is_written() {
        let top = tempfile::Builder::new().prefix("a[b]*").tempdir().unwrap();
        for name in ["a.pem", "b.pem", ".c.pem", "x/y/d.pem", "x/e.txt", "[id]/f"] {
            fs::create_dir_all(top.path().join(name).parent().unwrap()).unwrap();
            fs::write(top.path().join(name), "").unwrap();
        }
        std::os::unix::fs::symlink(".", top.path().join("x/loop")).unwrap();
        let cases = [
            ("*.pem", ".c.pem a.pem b.pem"),
            ("{a,z}.pem", "a.pem"),
            ("[ab].pem", "a.pem b.pem"),
            ("**/?.pem", "a.pem b.pem x/y/d.pem"),
            ("*/e.txt", "x/e.txt"),
            ("x/**", "x"),
            ("[id]/f", "[id]/f"),
            ("absent", "absent"),
            ("absent/*", ""),
        ];
        for (pattern, expected) in cases {
            let expected: Vec<_> = expected.split_whitespace().map(|name| top.path().join(name)).collect();
            assert_eq!(expand(top.path(), pattern.as_ref()).unwrap(), expected, "{pattern}");
        }
    }

    #[test]
    fn deeply_nested_braces_are_refused_and_not_a_panic() {
        let pattern = "{b,a".repeat(95) + &"}".repeat(95);
        let error = expand("/".as_ref(), pattern.as_ref()).unwrap_err().to_string();
        assert!(error.contains("32 pairs of braces"), "{error}");
    }

    #[test]
    fn a_glob_may_match_and_search_only_so_much() {
        let top = tempfile::tempdir().unwrap();
        let matches = |pattern: &str| expand(top.path(), pattern.as_ref()).map(|found| found.len());
        (0..MAX_MATCHES).for_each(|name| fs::create_dir(top.path().join(name.to_string())).unwrap());
        assert_eq!(matches("*").unwrap(), MAX_MATCHES);
        fs::write(top.path().join("more"), "").unwrap();
        // The second lists the directory again for each name in it, and matches nothing.
        for pattern in ["*", "*/../x*"] {
            assert!(
                matches(pattern)
                    .unwrap_err()
                    .to_string()
                    .contains("over 1000000 names or matches over 1000;")
            );
        }
    }
}
