//! Everyday tools work inside a run on the first try.

use std::{os::unix::fs::symlink, path::Path};

use crate::support::*;

/// With the caller's own tools, wherever they are installed. Nothing here uses the network.
fn with_own_tools(site: &Site, script: &str) -> String {
    let mut run = site.shell(&[], script);
    let own =
        ["PATH", "HOME", "RUSTUP_HOME"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    run.envs(own).done().ok()
}

#[test]
fn git_commits_under_the_users_own_name_and_sees_none_of_their_secrets() {
    for site in Site::bwrap_and_landlock() {
        site.repository();
        site.write(
            "home/.gitconfig",
            "[user]\n\tname = Ann Example\n\temail = ann@example.test\n[github]\n\ttoken = hush\n",
        );
        let commit = "git commit -q --allow-empty -m x && git log -1 --format='%an <%ae>' && ! git config -l | grep hush";
        assert_eq!(site.sh(&[], commit).ok(), "Ann Example <ann@example.test>\n");
        site.git("config user.email work@example.test");
        assert_eq!(site.sh(&[], commit).ok(), "Ann Example <work@example.test>\n");
    }
}

#[test]
fn python_makes_a_venv_and_uses_processes_threads_and_renames() {
    let program = "import asyncio, multiprocessing as m, os, sys\n\
                   if __name__ == '__main__':\n print(m.get_context('forkserver').Pool(2).map(abs, [-1, -2]), m.Manager().list([3])[0], sys.prefix.endswith('env'))\n \
                   asyncio.run(asyncio.to_thread(os.makedirs, 'a/b')); open('a/b/f', 'w').close(); os.rename('a/b/f', 'a/f')\n";
    for site in Site::bwrap_and_landlock() {
        site.write("ws/program.py", program);
        assert_eq!(
            site.sh(
                &[],
                &format!(
                    "{PYTHON} -m venv env && env/bin/pip --version >/dev/null && env/bin/python program.py"
                )
            )
            .ok(),
            "[1, 2] 3 True\n"
        );
    }
}

#[test]
fn npm_runs_a_test_that_serves_and_fetches() {
    for site in Site::bwrap_and_landlock() {
        site.write("ws/package.json", r#"{"scripts": {"test": "node test.js"}}"#);
        let test = "const s = require('http').createServer((_, r) => r.end('served')).listen(0, async () => {\n\
                    console.log(await (await fetch(`http://localhost:${s.address().port}`)).text()); process.exit() })";
        site.write("ws/test.js", test);
        assert_has(with_own_tools(&site, "npm --no-update-notifier test"), "served");
    }
}

#[test]
fn the_jvm_and_zsh_find_the_runs_own_directories() {
    let source = "import java.nio.file.*; class Own { public static void main(String[] words) throws Exception { \
                  Files.createTempFile(null, null); System.out.print(System.getProperty(\"user.home\").equals(System.getenv(\"HOME\"))); } }";
    for backend in ["bwrap", "landlock"] {
        let site = Site::new();
        site.configure(&format!(
            "backend = '{backend}'\nstate_dir = {:?}",
            site.root.join("it's a \"state\"")
        ));
        site.write("ws/Own.java", source);
        let script = "java -XX:TieredStopAtLevel=1 Own.java && zsh -fc 'cat <<< here' && echo $HOME";
        let run = site.sh(&[], script);
        assert_eq!(run.err, "");
        let said = run.ok();
        assert!(said.starts_with("truehere\n") && said.contains("it's a \"state\""), "{said}");
    }
}

#[test]
fn a_version_manager_that_an_agent_could_have_made_grants_nothing() {
    let site = Site::new();
    let held = site.write("home/.rustup/toolchains/stable", "held");
    for (place, seen) in [("ws", ""), ("outside", "held")] {
        site.script(&format!("{place}/bin/rustup"), "");
        let path = format!("{}/{place}/bin:/usr/bin:/bin", site.root.display());
        assert_eq!(site.shell(&[], &format!("cat {held}; true")).env("PATH", path).done().ok(), seen);
    }
}

#[test]
fn the_chosen_xcode_is_readable_and_no_other_directory_passes_for_one() {
    let site = Site::new();
    site.script("outside/Xcode_16.app/Contents/Developer/usr/bin/xcodebuild", "");
    let files = [site.write("outside/Xcode_16.app/Contents/kit", "kit"), site.write("outside/key", "key")];
    symlink(site.outside.join("Xcode_16.app"), site.ws.join("planted")).unwrap();
    for (chosen, seen) in [
        ("outside/Xcode_16.app", "kit"),
        ("outside/Xcode_16.app/Contents/Developer", "kit"),
        ("outside", ""),
        ("ws/planted/Contents/Developer", ""),
    ] {
        let mut run = site.shell(&[], &format!("cat {}; true", files.join(" ")));
        assert_eq!(run.env("DEVELOPER_DIR", site.root.join(chosen)).done().ok(), seen, "{chosen}");
    }
}

#[test]
fn a_venv_in_the_workspace_runs_a_python_of_uvs_and_names_any_other_that_is_out_of_reach() {
    for site in Site::bwrap_and_landlock() {
        site.script("home/.local/bin/uv", "");
        let bin = site.ws.join(".venv/bin");
        std::fs::create_dir_all(&bin).unwrap();
        for (name, prefix) in [("python", ".local/share/uv/python/3"), ("other", "built")] {
            let real =
                site.script(&format!("home/{prefix}/bin/real"), "#!/bin/sh\nls $UV_PYTHON_INSTALL_DIR");
            symlink(real, bin.join(name)).unwrap();
        }
        let path = format!("{}:{}/.local/bin:/usr/bin", bin.display(), site.home.display());
        let run = |words: &[&str]| site.pinfold(&[&["run"], words].concat()).env("PATH", &path).done();
        assert_eq!(run(&["--", "python"]).ok(), "3\n");
        let (refused, built) = (run(&["--", "other"]), format!("{}/built", site.home.display()));
        assert!([126, 127].contains(&refused.code));
        assert_has(refused.err, &format!("--read {built}\n"));
        run(&["--read", &built, "--", "other"]).ok();
    }
}

#[test]
fn pnpm_finds_the_runs_store_at_the_path_of_the_users_and_the_runs_other_settings_stay() {
    let site = Site::new();
    site.script("home/.local/bin/pnpm", "");
    let users = site.write("home/.local/share/pnpm/store/package", "the user's");
    let store = Path::new(&users).parent().unwrap().display();
    let path = format!("{}/.local/bin:/usr/bin:/bin", site.home.display());
    let run = |script: &str| site.shell(&[], script).env("PATH", &path).done().ok();

    let script = format!("ls {store}; echo own >{users}; printf 'a=1\\nstore-dir=old\\n' >~/.config/pnpm/rc");
    assert_eq!(run(&script), "");
    let found = run("cat ~/.local/share/pnpm/store/package ~/.config/pnpm/rc");
    assert_eq!(found, format!("own\nstore-dir=\"{store}\"\na=1\n"));
    assert_eq!(std::fs::read_to_string(&users).unwrap(), "the user's");
}

#[test]
fn headless_chromium_renders_a_page() {
    let Some(chromium) =
        ["/usr/bin/chromium", "/usr/bin/google-chrome"].into_iter().find(|path| Path::new(path).exists())
    else {
        return skip("Chromium is not installed");
    };
    let site = Site::new();
    site.write("ws/page.html", "<script>document.write(6 * 7 + 'rendered')</script>");
    // Its own sandbox needs user namespaces, and refuses to run as root.
    let own_sandbox = if is_root() { "--no-sandbox" } else { "" };
    let quiet =
        "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update";
    let page = site
        .sh(
            &[&site.policy("sandbox.nested = true")],
            &format!("{chromium} {quiet} {own_sandbox} --dump-dom page.html"),
        )
        .ok();
    assert_has(page, "42rendered");
}

#[test]
fn an_agents_own_bwrap_nests_when_that_is_allowed() {
    if is_root() {
        // Mapping uid 0 again takes a capability, which no run has.
        return assert_ne!(Site::new().sh(&[], "bwrap --unshare-all --ro-bind / / true").code, 0);
    }
    let site = Site::new();
    let nest = |flags: &[&str]| site.sh(flags, "bwrap --unshare-all --ro-bind / / true").code == 0;
    assert_eq!([nest(&[]), nest(&[&site.policy("sandbox.nested = true")])], [false, true]);
}

#[test]
fn tools_of_version_managers_run_read_only_and_the_tokens_beside_them_stay_hidden() {
    // Each prints a file that lies where the real manager keeps the rest of its installation.
    let installs = [
        (
            ".nvm/versions/node/v20/bin/node",
            ".nvm/versions/node/v20/lib/it",
            ".nvm/versions/node/v20/etc/npmrc",
        ),
        (".pyenv/shims/python", ".pyenv/versions/3/it", ".pypirc"),
        (".asdf/shims/ruby", ".asdf/installs/ruby/it", ".gem/credentials"),
        (".cargo/bin/rustup", ".rustup/toolchains/stable/it", ".cargo/credentials.toml"),
        (".linuxbrew/bin/brewed", ".linuxbrew/Cellar/it", ".linuxbrew/etc/token"),
        (
            ".local/share/pipx/venvs/tool/bin/tool",
            ".local/share/pipx/venvs/tool/lib/it",
            ".local/share/keyrings/login",
        ),
    ];
    for site in Site::bwrap_and_landlock() {
        let (mut path, mut script) = (String::from("/usr/bin:/bin"), String::new());
        for (program, needed, token) in installs {
            let (needed, token) = (
                site.write(&format!("home/{needed}"), "ran "),
                site.write(&format!("home/{token}"), "token "),
            );
            let program = site.script(
                &format!("home/{program}"),
                &format!("#!/bin/sh\ncat {needed}; cat {token}; touch {needed}.x && echo wrote\n"),
            );
            let (mut directory, name) =
                program.rsplit_once('/').map(|(directory, name)| (directory.to_owned(), name)).unwrap();
            if name == "tool" {
                directory = format!("{}/.local/bin", site.home.display());
                std::fs::create_dir(&directory)
                    .and_then(|()| symlink(&program, format!("{directory}/tool")))
                    .unwrap();
            }
            (path, script) = (format!("{directory}:{path}"), format!("{script}{name}; "));
        }
        let script = script + "test -d $RUSTUP_HOME/toolchains && mkdir -p ~/.cache/tool ~/.cargo/registry";
        assert_eq!(site.shell(&[], &script).env("PATH", path).done().ok(), "ran ".repeat(6));
    }
}

/// The ordinary user's pass leaves this out, as that user may have no Rust.
#[test]
fn with_own_rust_cargo_tests_a_crate() {
    for site in Site::bwrap_and_landlock() {
        site.write("ws/Cargo.toml", "[package]\nname = 'a'\nedition = '2021'\n[workspace]");
        site.write("ws/src/lib.rs", "#[test] fn passes() {}");
        assert_has(with_own_tools(&site, "cargo test --offline --lib"), "1 passed");
    }
}
