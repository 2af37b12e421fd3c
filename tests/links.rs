//! Every link in the manual leads to a file in the tree, and to a heading that the file has.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// The pages at the top of the tree and in its directories. Tests start in the package's root.
fn pages() -> Vec<PathBuf> {
    let listed = |directory| fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let all = [".", "docs", "examples"].into_iter().flat_map(listed);
    all.filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect()
}

/// The lines outside blocks of code.
fn prose(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    text.split("```").step_by(2).flat_map(str::lines).map(String::from).collect()
}

/// As GitHub makes it.
fn anchor(heading: &str) -> String {
    let kept = |c: &char| c.is_alphanumeric() || " -_".contains(*c);
    heading
        .trim_start_matches('#')
        .trim()
        .chars()
        .filter(kept)
        .collect::<String>()
        .to_lowercase()
        .replace(' ', "-")
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let (file, heading) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.into() } else { page.with_file_name(file) };
    let has_heading = || prose(&target).iter().any(|line| line.starts_with('#') && anchor(line) == heading);
    target.exists() && (heading.is_empty() || has_heading())
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let mut links = Vec::new();
    for page in pages() {
        let text = prose(&page).join("\n");
        let targets = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        links
            .extend(targets.filter(|link| !link.contains("://")).map(|link| (page.clone(), link.to_owned())));
    }
    assert!(links.len() > 50, "only {} links were found", links.len());
    links.retain(|(page, link)| !leads_somewhere(page, link));
    assert_eq!(links, []);
}

#[test]
fn a_missing_file_or_heading_is_found_out() {
    let page = Path::new("docs/api.md");
    let verdicts =
        ["#routes", "../README.md#limits", "#no-such", "no-such.md"].map(|link| leads_somewhere(page, link));
    assert_eq!(verdicts, [true, true, false, false]);
}
