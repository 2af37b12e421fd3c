//! What the user learns when a tool fails because a path is hidden.

use std::os::unix::fs::symlink;

use crate::support::*;

/// Runs `script` on a terminal, where it ends with 0. Returns the flag that pinfold names at the end.
fn named_flag(site: &Site, script: &str) -> String {
    let done = site.sh(&["-t"], &format!("{script}; true"));
    assert_eq!((done.code, done.err.lines().count()), (0, 1), "{script}: {}{}", done.out, done.err);
    let flag = done.err.trim_end().split_once("to allow it: ").unwrap().1;
    assert_has(site.cli(&["why", "last"]).ok(), flag);
    flag.into()
}

#[test]
fn a_terminal_run_ends_with_the_flag_that_makes_the_tool_work() {
    for site in Site::bwrap_and_landlock() {
        let outside = site.outside.display();
        let data = site.write("outside/data", "x");
        symlink(&data, site.ws.join("link")).unwrap();
        symlink(&data, site.outside.join("link")).unwrap();
        std::fs::copy("/bin/sh", site.outside.join("shell")).unwrap();
        site.script("ws/script", &format!("#!{outside}/shell\n"));
        site.write("ws/a.c", "int a(void) { return 0; }");
        site.write("ws/main.c", "int a(void); int main(void) { return a(); }");
        let build = format!(
            "mkdir {outside}/lib && cc -shared -o {outside}/lib/liba.so a.c && cc main.c -L{outside}/lib -la -Wl,-rpath,{outside}/lib"
        );
        site.command("/bin/sh").args(["-c", &build]).done().ok();
        let cases = [
            (format!("cat {data}"), "--read", "data"),
            (format!("python3 -c 'open(\"{data}\")'"), "--read", "data"),
            (format!("touch {outside}/lib/new"), "--write", "lib"),
            ("cat link".into(), "--read", "data"),
            (format!("cat {outside}/link"), "--read", if site.is_landlock() { "data" } else { "link" }),
            ("./script".into(), "--read", "shell"),
            ("./a.out".into(), "--read", "lib"),
        ];
        for (script, flag, name) in cases {
            let path = format!("{outside}/{name}");
            assert_eq!(named_flag(&site, &script), format!("{flag} {path}"), "{script}");
            site.sh(&[flag, &path], &script).ok();
        }
    }
}

#[test]
fn a_message_is_read_through_a_full_screen_programs_drawing() {
    let site = Site::new();
    let data = site.write("outside/data", "x");
    let (start, end) = data.split_at(data.len() - 2);
    let drawn = [
        format!(r"\033[?1049h\033[5;1H│ \033[31mcat:\033[5;9H{data}:\033[1CNo such file\033[m │\033[6;1H│"),
        format!(r"  ⎿  Error: cat: {start}\r\n     {end}: No such file or directory\r\n"),
    ];
    for screen in drawn {
        assert_eq!(named_flag(&site, &format!("seq 100000; printf '{screen}'")), format!("--read {data}"));
    }
    let two_messages = format!("echo cannot create a stage in {data}; echo tool ERROR Read-only file system");
    assert_eq!(site.sh(&["-t"], &two_messages).err, "");
}

#[test]
fn a_path_in_the_private_home_is_traced_to_the_real_one_and_no_secret_gets_a_flag() {
    for site in Site::bwrap_and_landlock() {
        let notes = site.write("home/notes", "x");
        let key = site.write("home/.ssh/key", "x");
        assert_has(
            named_flag(&site, "cat ~/notes"),
            &format!("--read {notes} (and name it by its full path"),
        );

        for script in ["cat ~/.ssh/key".into(), format!("cat {key}"), format!("touch {notes}.new")] {
            let done = site.sh(&["-t"], &script);
            assert_has(&done.err, "secrets");
            let said =
                done.err + &site.cli(&["why", "last"]).ok() + &site.cli(&["policy", "suggest", "last"]).ok();
            assert!(
                !said.contains("--read") && !said.contains("--write") && !said.contains("[files]"),
                "{said}"
            );
        }
        let absent = format!("cat ~/absent {}/absent; echo x > plain; ./absent", site.outside.display());
        assert_eq!(site.sh(&["-t"], &absent).err, "");
    }
}
