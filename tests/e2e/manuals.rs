//! `pinfold completions` and `pinfold man`.

use std::fs;

use crate::support::*;

/// What bash offers when Tab is pressed at the end of `line`.
fn offered(site: &Site, line: &str) -> Vec<String> {
    let script = r#"eval "$("$0" completions bash)"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _pinfold pinfold "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    let words = site.command("bash").args(["-c", script]).arg(&site.binary).args(line.split(' ')).done().ok();
    words.split_whitespace().map(String::from).collect()
}

#[test]
fn bash_completes_commands_options_and_values() {
    let site = Site::new();
    assert_eq!(offered(&site, "pinfold sea"), ["search"]);
    assert_eq!(offered(&site, "pinfold task foll"), ["follow-up"]);
    assert_eq!(offered(&site, "pinfold run --allow-h"), ["--allow-host"]);
    assert_eq!(offered(&site, "pinfold serve --keep"), ["--keep-awake"]);
    assert_eq!(offered(&site, "pinfold log-level de"), ["debug"]);
    assert_eq!(offered(&site, "pinfold run cl"), ["claude"]);
    assert_eq!(offered(&site, "pinfold logs l"), ["last"]);
    assert!(!site.socket.exists(), "it started a daemon");
}

#[test]
fn no_shell_is_offered_what_pinfold_keeps_for_itself() {
    let site = Site::new();
    for shell in ["bash", "zsh", "fish"] {
        let script = site.cli(&["completions", shell]).ok();
        assert_has(&script, "keep-awake");
        for hidden in ["on-demand", "__keeper", "__canary", "__hold"] {
            assert!(!script.contains(hidden), "{shell} is offered {hidden}");
        }
    }
    site.cli(&["completions", "cmd"]).fails(2, "bash");
}

#[test]
fn each_command_has_a_man_page_and_nothing_else_has() {
    let site = Site::new();
    site.cli(&["man", "pages/man1"]).ok();
    let commands = offered(&site, "pinfold ");
    let commands: Vec<_> = commands.iter().filter(|word| !word.starts_with('-') && *word != "help").collect();
    let page = |name: &str| site.read(&format!("pages/man1/{name}.1")).expect(name).replace("\\-", "-");
    for command in &commands {
        assert_has(page("pinfold"), &format!("pinfold-{command}(1)"));
        assert_has(
            page(&format!("pinfold-{command}")),
            &format!(".SH SYNOPSIS\n\\fBpinfold {command}\\fR [OPTIONS]"),
        );
    }
    for file in fs::read_dir(site.ws.join("pages/man1")).unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        assert!(name == "pinfold.1" || commands.iter().any(|it| name.starts_with(&format!("pinfold-{it}"))));
    }
    assert_has(page("pinfold-task-new"), "--allow-host");
    assert_has(page("pinfold-run"), ".SH EXAMPLES");
    assert!(!page("pinfold-serve").contains("on-demand"));
    site.cli(&["man", "pages/man1/pinfold.1"]).fails(1, "cannot write to pages/man1/pinfold.1");
}

#[test]
fn each_command_describes_itself_as_the_list_of_commands_does() {
    let site = Site::new();
    let help = |words: &[&str]| site.cli(&[words, &["--help"]].concat()).ok();
    let one_line = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let list = one_line(&help(&[]));
    for command in offered(&site, "pinfold ").iter().filter(|word| !word.starts_with('-') && *word != "help")
    {
        assert_has(&list, &format!("{command} {}", one_line(help(&[command]).lines().next().unwrap())));
    }
}
