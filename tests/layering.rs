//! The rules of the source tree that the compiler does not keep: its layers, where `unsafe` may be, and that every
//! module says what it is for.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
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

/// A module's path from the crate's root.
type Module = Vec<String>;

fn module_of(file: &Path) -> Module {
    let place = file.with_extension("");
    place.iter().skip(1).filter(|name| *name != "mod").map(|name| name.to_str().unwrap().into()).collect()
}

/// Reads one path, or a tree of them in braces, from the start of `tokens`. Returns how many tokens that took.
fn read_paths(tokens: &[&str], mut path: Module, found: &mut Vec<Module>) -> usize {
    let mut at = 0;
    loop {
        match tokens[at] {
            "{" => {
                while tokens[at] != "}" {
                    at += 1;
                    if tokens[at] != "}" {
                        at += read_paths(&tokens[at..], path.clone(), found);
                        at += tokens[at..].iter().position(|token| [",", "}"].contains(token)).unwrap();
                    }
                }
                return at + 1;
            }
            "crate" => path.clear(),
            "super" => drop(path.pop()),
            "self" => {}
            name => path.push(name.into()),
        }
        if tokens[at + 1] != "::" {
            found.push(path);
            return at + 1;
        }
        at += 2;
    }
}

/// The paths into this crate that a module's code names, apart from its tests.
#[derive(Default)]
struct Names {
    used: Vec<Module>,
    exported: Vec<Module>,
}

fn names(source: &str, module: &Module) -> Names {
    let tokens = tokens(source.split("#[cfg(test)]\nmod tests {").next().unwrap());
    let children: Vec<_> = tokens.windows(2).filter(|pair| pair[0] == "mod").map(|pair| pair[1]).collect();
    let (mut names, mut at) = (Names::default(), 1);
    while at + 1 < tokens.len() {
        let is_root = ["crate", "super", "self"].contains(&tokens[at]) || children.contains(&tokens[at]);
        if !is_root || tokens[at + 1] != "::" || tokens[at - 1] == "::" {
            at += 1;
            continue;
        }
        let is_export = matches!(tokens[..at], [.., "pub" | ")", "use"]);
        let list = if is_export { &mut names.exported } else { &mut names.used };
        at += read_paths(&tokens[at..], module.clone(), list);
    }
    names
}

/// For each file, the other files that define what it uses. Passing a name on with `pub use` is no use of it.
fn imports() -> BTreeMap<Module, BTreeSet<Module>> {
    let mut files = BTreeMap::new();
    for (path, source) in sources("src") {
        let module = module_of(&path);
        if module != ["lib"] && module != ["main"] {
            files.insert(module.clone(), names(&source, &module));
        }
    }
    let definer = |path: &Module| {
        let mut path = path.clone();
        loop {
            let length = (1..=path.len()).rfind(|length| files.contains_key(&path[..*length]))?;
            let exported = &files[&path[..length]].exported;
            match exported.iter().find(|it| it.last() == path.get(length) && **it != path[..=length]) {
                Some(origin) => path = [origin, &path[length + 1..]].concat(),
                None => return Some(path[..length].to_vec()),
            }
        }
    };
    let mut imports = BTreeMap::new();
    for (module, names) in &files {
        let others = names.used.iter().filter_map(definer).filter(|other| other != module);
        imports.insert(module.clone(), others.collect());
    }
    imports
}

/// What each top module may import, from the table in docs/architecture.md.
fn allowed() -> BTreeMap<String, Vec<String>> {
    let page = fs::read_to_string("docs/architecture.md").unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with("Source\n")).unwrap();
    let quoted = |cell: &str| cell.split('`').skip(1).step_by(2).map(String::from).collect::<Vec<_>>();
    let mut allowed: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for line in section.lines() {
        let ["", modules, _, imports, ""] = line.split('|').collect::<Vec<_>>()[..] else { continue };
        let mut names = quoted(imports);
        if imports.contains("base") {
            names.extend(["model", "sys", "policy", "ipc"].map(String::from));
        }
        if imports.contains("all above") {
            names.extend(allowed.keys().cloned());
        }
        for module in quoted(modules) {
            allowed.insert(module, names.clone());
        }
    }
    allowed
}

/// The shortest way from `start` back to itself, if there is one.
fn circle<'a>(start: &'a Module, imports: &'a BTreeMap<Module, BTreeSet<Module>>) -> Option<Vec<&'a Module>> {
    let (mut ways, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
    while let Some(way) = ways.pop_front() {
        for next in &imports[*way.last().unwrap()] {
            if next == start {
                return Some(way);
            }
            if next[0] == start[0] && seen.insert(next) {
                ways.push_back([&way[..], &[next]].concat());
            }
        }
    }
    None
}

#[track_caller]
fn assert_none(faults: impl IntoIterator<Item = String>) {
    let faults: Vec<_> = faults.into_iter().collect();
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn imports_are_found_in_every_spelling() {
    let source = "mod f;\nuse crate::{\n a::{self, x as y},\n b,\n};\n// crate::no\npub use self::f::G;\n\
                  pub(crate) fn f() { crate::c::g(super::super::d, super::e, f::h) }";
    let Names { used, exported } = names(source, &vec!["m".into(), "n".into()]);
    let joined = |paths: Vec<Module>| paths.iter().map(|path| path.join("::")).collect::<Vec<_>>();
    assert_eq!(joined(used), ["a", "a::x", "b", "c::g", "d", "m::e", "m::n::f::h"]);
    assert_eq!(joined(exported), ["m::n::f::G"]);
}

#[test]
fn a_module_imports_only_what_the_table_allows() {
    let (allowed, imports, mut faults) = (allowed(), imports(), BTreeSet::new());
    for (file, others) in &imports {
        for other in others {
            if other[0] != file[0] && !allowed.get(&file[0]).is_some_and(|names| names.contains(&other[0])) {
                faults.insert(format!("{} imports {}", file.join("::"), other[0]));
            }
        }
    }
    assert_none(faults);
    let modules: BTreeSet<_> = imports.keys().map(|module| &module[0]).collect();
    assert_eq!(modules, allowed.keys().collect(), "the table must name every module, and no other");
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let (imports, mut circles) = (imports(), BTreeSet::new());
    // Plain data may refer to itself, as a run does to its events.
    for file in imports.keys().filter(|file| file[0] != "model") {
        if let Some(way) = circle(file, &imports) {
            let mut names: Vec<_> = way.iter().map(|module| module.join("::")).collect();
            let first = (0..names.len()).min_by_key(|at| &names[*at]).unwrap();
            names.rotate_left(first);
            circles.insert(format!("circle: {}", names.join(" -> ")));
        }
    }
    assert_none(circles);
}

#[test]
fn only_the_backends_own_folder_names_one_of_them() {
    let mut faults = Vec::new();
    for (path, source) in sources("src") {
        let tokens = tokens(source.split("#[cfg(test)]\nmod tests {").next().unwrap());
        let is_variant =
            |three: &[&str]| matches!(three, ["Backend", "::", "Bwrap" | "Landlock" | "Seatbelt" | "None"]);
        if tokens.windows(3).any(is_variant) && !path.starts_with("src/sandbox/backend") {
            faults.push(format!("{} names a backend; ask for its features", path.display()));
        }
    }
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
