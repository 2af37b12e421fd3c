//! Globs that match more files than a sandbox could mount or a process could hold open.

use std::{fs, os::unix::fs::symlink};

use crate::support::*;

/// 1,600 files in `directory` itself, and some below.
fn fill(site: &Site, directory: &str) {
    let first = site.write(&format!("{directory}/sub/deep.ts"), "old");
    site.write(&format!("{directory}/sub/other.js"), "old");
    let top = first.strip_suffix("/sub/deep.ts").unwrap();
    for n in 0..1600 {
        fs::write(format!("{top}/{n}.ts"), "old").unwrap();
    }
}

/// Prints the files that could be written, or read.
fn tried(action: &str, files: &str) -> String {
    format!("for f in {files}; do ({action} $f) >/dev/null 2>&1 && printf '%s ' ${{f##*/}}; done; true")
}

#[test]
fn a_grant_of_all_that_is_in_a_directory_opens_that_and_no_more() {
    for site in Site::bwrap_and_landlock() {
        fill(&site, "ws/src");
        site.write("ws/beside", "old");
        let script = tried("echo new >>", "src/7.ts src/sub/deep.ts src/made beside other");
        for pattern in ["--write=src/**/*", "--write=src/*"] {
            assert_eq!(site.sh(&["--mode=review", pattern], &script).ok(), "7.ts deep.ts made ");
        }
        assert_eq!(site.sh(&["--write=src/**/*.ts"], &script).ok(), "7.ts deep.ts made beside other ");
    }
}

#[test]
fn a_deny_covers_each_match_and_no_other_file() {
    for site in Site::bwrap_and_landlock() {
        fill(&site, "outside/src");
        let target = site.write("outside/target", "old");
        site.write("outside/beside", "old");
        symlink(target, site.outside.join("src/sub/link")).unwrap();
        let outside = site.outside.display();
        let script = format!(
            "cd {outside}; {}",
            tried("cat", "src/7.ts src/sub/deep.ts src/sub/other.js target beside")
        );
        let read = [format!("--read={outside}"), format!("--read={outside}/src/sub/deep.ts")];
        let denying = |pattern: &str| {
            site.sh(&[&read[0], &read[1], &format!("--deny={outside}/{pattern}")], &script).ok()
        };
        assert_eq!(denying("absent"), "7.ts deep.ts other.js target beside ");
        assert_eq!(denying("src/**/*"), "beside ");
        assert_eq!(denying("src/**/*.ts"), "other.js target beside ");
    }
}

#[test]
fn a_protection_covers_each_match_and_no_other_file() {
    let site = Site::new();
    fill(&site, "ws/src");
    let script = tried("echo new >", "src/999.ts src/sub/deep.ts src/sub/other.js");
    for (pattern, other) in [("src/**/*", "old"), ("src/**/*.ts", "new\n")] {
        site.sh(&[&site.policy(format!("files.protect = ['{pattern}']")), "--write=src/sub"], &script).ok();
        let texts =
            ["src/999.ts", "src/sub/deep.ts", "src/sub/other.js"].map(|name| site.read(name).unwrap());
        assert_eq!(texts, ["old", "old", other], "{pattern}");
    }
}
