//! The rules of the source tree that the compiler does not keep: its layers, where `unsafe` may be, and that every
//! module says what it is for.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

const MAX_LINES: usize = 500;

/// Each Rust file at or below `path`, and its text. Tests start in the package's root.
fn sources(path: impl AsRef<Path>) -> Vec<(PathBuf, String)> {
    let path = path.as_ref();
    if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|entry| sources(entry.unwrap().path())).collect();
    }
    let is_rust = path.extension().is_some_and(|extension| extension == "rs");
    is_rust.then(|| (path.into(), fs::read_to_string(path).unwrap())).into_iter().collect()
}

/// Names and punctuation, without the lines that are comments.
fn tokens(source: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    for mut rest in source.lines().map(str::trim).filter(|line| !line.starts_with("//")) {
        while let Some(first) = rest.chars().next() {
            let word = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
            let length = if rest.starts_with("::") { 2 } else { word.max(first.len_utf8()) };
            tokens.push(&rest[..length]);
            rest = rest[length..].trim_start();
        }
    }
    tokens
}

/// The first name of each path from the crate's root, in a module that is `depth` below it.
fn imports(source: &str, depth: usize) -> BTreeSet<&str> {
    let (tokens, upward) = (tokens(source), ["super", "::"].repeat(depth));
    let mut names = BTreeSet::new();
    for at in 0..tokens.len() {
        match tokens[at..].strip_prefix(&["crate", "::"]).or(tokens[at..].strip_prefix(&upward[..])) {
            Some(group @ ["{", ..]) => {
                let mut open = 0;
                for pair in group.windows(2) {
                    open += i32::from(pair[0] == "{") - i32::from(pair[0] == "}");
                    match (open, pair) {
                        (0, _) => break,
                        (1, ["{" | ",", name]) if *name != "}" => names.extend([*name]),
                        _ => {}
                    }
                }
            }
            Some([name, ..]) => names.extend([*name]),
            _ => {}
        }
    }
    names
}

/// Each module's row in the table of docs/architecture.md, from the top.
fn rows() -> BTreeMap<String, usize> {
    let page = fs::read_to_string("docs/architecture.md").unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with("Source\n")).unwrap();
    let cells = section.lines().filter_map(|line| line.split('|').nth(1)).enumerate();
    cells
        .flat_map(|(row, cell)| cell.split('`').skip(1).step_by(2).map(move |name| (name.into(), row)))
        .collect()
}

#[track_caller]
fn assert_none(faults: impl IntoIterator<Item = String>) {
    let faults: Vec<_> = faults.into_iter().collect();
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn imports_are_found_in_every_spelling() {
    let source = "use crate::{\n a::{x, y},\n b,\n};\n// crate::no\npub(crate) fn f() { crate::c::g(super::super::d, super::e) }";
    assert_eq!(imports(source, 2), ["a", "b", "c", "d"].into());
}

#[test]
fn a_module_imports_only_from_the_rows_below_its_own() {
    let (rows, mut modules, mut faults) = (rows(), BTreeSet::new(), Vec::new());
    for (path, source) in sources("src") {
        let place = path.with_extension("");
        let names: Vec<_> = place.iter().skip(1).filter(|name| *name != "mod").collect();
        let module = names[0].to_str().unwrap();
        if ["lib", "main"].contains(&module) {
            continue;
        }
        modules.insert(module.to_owned());
        for import in imports(&source, names.len()).into_iter().filter(|import| *import != module) {
            if rows.get(import).zip(rows.get(module)).is_some_and(|(theirs, own)| theirs <= own) {
                faults.push(format!("{} imports {import}", path.display()));
            }
        }
    }
    assert_eq!(modules, rows.into_keys().collect(), "the table must name every module, and no other");
    assert_none(faults);
}

#[test]
fn only_sys_has_unsafe_code_or_allows_it() {
    let is_unsafe = |source: &str| {
        let tokens = tokens(source);
        tokens.windows(2).any(|pair| matches!(pair, ["unsafe", "{" | "fn" | "impl" | "extern"]))
            || tokens.windows(3).any(|three| matches!(three, ["allow" | "expect", "(", "unsafe_code"]))
    };
    let (within, outside): (Vec<_>, Vec<_>) = sources("src")
        .into_iter()
        .filter(|(_, source)| is_unsafe(source))
        .partition(|(path, _)| path.starts_with("src/sys"));
    assert!(!within.is_empty());
    assert_none(outside.iter().map(|(path, _)| path.display().to_string()));
}

#[test]
fn every_module_opens_with_its_job_and_is_short() {
    let all = ["src", "tests", "xtask/src"].into_iter().flat_map(sources);
    let faulty = all.filter(|(_, source)| !source.starts_with("//!") || source.lines().count() >= MAX_LINES);
    assert_none(faulty.map(|(path, _)| format!("{} needs a `//!`, or is too long", path.display())));
}
