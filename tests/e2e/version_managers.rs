//! With a lived-in home, a version manager chooses the same version inside a run as outside.

use std::{fs, os::unix::fs::symlink, path::Path, process::Command};

use crate::support::*;

/// A user's shell, in a project that lies in their home.
struct Shell<'a> {
    site: &'a Site,
    variables: Vec<(&'static str, String)>,
}

impl<'a> Shell<'a> {
    /// The directories of `path` start at the home.
    fn new(site: &'a Site, path: &[&str]) -> Self {
        fs::create_dir_all(site.home.join("work/project")).unwrap();
        let path: String = path.iter().map(|entry| format!("{}/{entry}:", site.home.display())).collect();
        Self { site, variables: vec![("PATH", path + "/usr/bin:/bin")] }
    }

    fn run(&self, mut command: Command) -> Done {
        command.envs(self.variables.clone()).current_dir(self.site.home.join("work/project")).done()
    }

    #[track_caller]
    fn outside(&self, script: &str) -> String {
        let mut command = self.site.command("sh");
        command.args(["-c", script]);
        self.run(command).ok()
    }

    fn inside(&self, script: &str) -> Done {
        self.run(self.site.shell(&[], script))
    }

    #[track_caller]
    fn gives(&self, script: &str, expected: &str) {
        assert_eq!(self.outside(script), expected, "outside");
        assert_eq!(self.inside(script).ok(), expected, "inside");
    }
}

/// The real mise, with nodes 18, 20 and 22 that print their versions. The system has another node.
fn with_mise<'a>(site: &'a Site, data: &str, variables: &[(&'static str, &str)]) -> Option<Shell<'a>> {
    let package =
        format!("@jdxcode/mise-linux-{}", if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" });
    let mise = installed_package(&format!("{package}@2026.9.15"))?.join(package).join("bin/mise");
    let mut shell = Shell::new(site, &[&format!("{data}/shims"), ".local/bin"]);
    shell
        .variables
        .extend(variables.iter().map(|(name, path)| (*name, format!("{}/{path}", site.home.display()))));
    shell.variables.push(("MISE_OFFLINE", "1".into()));
    fs::create_dir_all(site.home.join(".local/bin")).unwrap();
    symlink(mise, site.home.join(".local/bin/mise")).unwrap();
    for version in [18, 22] {
        site.script(
            &format!("home/{data}/installs/node/{version}.0.0/bin/node"),
            &format!("#!/bin/sh\necho {version}"),
        );
    }
    site.script("outside/built/bin/node", "#!/bin/sh\necho 20");
    shell.outside(&format!(
        "mise settings offline=true && mise link node@20.0.0 {}/built",
        site.outside.display()
    ));
    shell.outside("mise use -g node@22 && mise reshim");
    Some(shell)
}

#[test]
fn mise_chooses_the_same_node_and_its_secrets_stay_hidden() {
    for site in Site::bwrap_and_landlock() {
        let Some(mut shell) = with_mise(&site, ".local/share/mise", &[]) else { return };
        shell.outside("mise set -g DEPLOY=hush");
        site.write("home/.config/mise/github_tokens.toml", "# hush");
        shell.gives("mise install -q && node", "22\n");
        site.write("home/work/.tool-versions", "nodejs 18.0.0 # old\n");
        shell.gives("node", "18\n");
        site.write("home/work/mise.toml", "[tools]\nnode = '20'\n[env]\nOTHER = 'hush'\n");
        shell.outside("mise trust ../mise.toml");
        shell.gives("node", "20\n");
        let home = site.home.display();
        let look = format!("mise env; cat $MISE_GLOBAL_CONFIG_FILE ../mise.toml {home}/.config/mise/*; true");
        assert_has(shell.outside(&look), "hush");
        assert!(!shell.inside(&look).ok().contains("hush"));
        assert_has(
            site.events_of(site.last()["id"].as_str().unwrap(), "warning")[0].to_string(),
            "env.DEPLOY",
        );
        assert_ne!(shell.inside("mise uninstall node@18.0.0").code, 0);
        shell.variables.push(("MISE_NODE_VERSION", "18".into()));
        shell.gives("node", "18\n");

        site.write("home/work/mise.toml", "[tools\n");
        let failed = shell.inside("node");
        assert_ne!(failed.code, 0);
        assert_has(failed.err, "pinfold cannot give this run");
    }
}

#[test]
fn mise_keeps_the_users_trust_and_a_run_adds_nothing_to_it() {
    let moved = [("MISE_DATA_DIR", "tools"), ("XDG_CONFIG_HOME", "settings"), ("XDG_STATE_HOME", "state")];
    for site in Site::bwrap_and_landlock() {
        let Some(shell) = with_mise(&site, "tools", &moved) else { return };
        shell.gives("node", "22\n");
        let config = "[tools]\nnode = '18'\n[env]\nA = '1'\n";
        let path = site.write("home/work/project/mise.toml", config);
        let own_trust = ["--home", "other"];
        assert_eq!(shell.run(site.shell(&own_trust, "! node && mise trust && node")).ok(), "18\n");
        shell.gives("node 2>&1 | grep -c 'are not trusted'", "1\n");
        shell.outside("mise trust");
        shell.gives("node", "18\n");
        let changed = shell.inside("mise use node@22 >/dev/null && node");
        assert_has(
            site.last()[if site.is_landlock() { "tampered" } else { "held" }].to_string(),
            "mise.toml",
        );
        assert_eq!(changed.ok(), "22\n");
        assert_eq!(fs::read_to_string(path).unwrap() == config, !site.is_landlock());
    }
}

#[test]
fn packages_from_pip_install_user_import_and_a_run_installs_its_own_beside_them() {
    let wheel = "import sys, zipfile\n\
                 version = sys.argv[1]\n\
                 with zipfile.ZipFile(f'tool-{version}-py3-none-any.whl', 'w') as wheel:\n \
                 wheel.writestr('tool.py', f'def main(): print({version})')\n \
                 for name, text in dict(METADATA=f'Metadata-Version: 2.1\\nName: tool\\nVersion: {version}', RECORD='', \
                 WHEEL='Wheel-Version: 1.0\\nRoot-Is-Purelib: true', **{'entry_points.txt': '[console_scripts]\\ntool = tool:main'}).items(): \
                 wheel.writestr(f'tool-{version}.dist-info/{name}', text)\n";
    let install = |version| {
        format!(
            "{PYTHON} wheel.py {version} && PIP_BREAK_SYSTEM_PACKAGES=1 {PYTHON} -m pip -q install --user --no-index \
             --disable-pip-version-check tool-{version}-*.whl"
        )
    };
    for site in Site::bwrap_and_landlock() {
        let shell = Shell::new(&site, &[".local/bin"]);
        site.write("home/work/project/wheel.py", wheel);
        shell.outside(&install(1));
        shell.gives("tool", "1\n");
        shell.gives(&format!("{PYTHON} -m venv --without-pip env && ! env/bin/python -c 'import tool'"), "");
        assert_eq!(shell.inside(&format!("{} && tool", install(2))).ok(), "2\n");
        assert_eq!(shell.outside("tool"), "1\n");
    }
}

#[test]
fn a_version_file_above_the_workspace_counts_unless_it_leads_to_another_file() {
    for site in Site::bwrap_and_landlock() {
        let mut shell = Shell::new(&site, &[".pyenv/shims", ".asdf/shims"]);
        site.script("home/.pyenv/shims/python", "#!/bin/sh\ncat ../.python-version");
        site.write("home/.pyenv/versions/3/it", "");
        let file = site.write("home/work/.python-version", "3\n");
        site.script("home/.asdf/shims/ruby", "#!/bin/sh\ncat ~/.tool-versions; echo $ASDF_RUBY_VERSION");
        site.write("home/.tool-versions", "ruby 3\n");
        shell.variables.push(("ASDF_RUBY_VERSION", "2".into()));
        shell.gives("python; ruby", "3\nruby 3\n2\n");
        // Until `nvm use`, nothing of nvm's need be on PATH.
        site.write("home/.nvm/nvm.sh", "echo loaded");
        shell.variables.push(("NVM_DIR", format!("{}/.nvm", site.home.display())));
        shell.gives(". $NVM_DIR/nvm.sh", "loaded\n");

        fs::remove_file(&file).unwrap();
        symlink(site.write("home/.ssh/key", "hush"), &file).unwrap();
        assert_eq!(shell.outside("python"), "hush");
        assert_eq!(shell.inside("python; true").ok(), "");
    }
}

#[test]
fn a_link_that_a_run_left_in_its_home_is_not_written_through() {
    let site = Site::new();
    let shell = Shell::new(&site, &[]);
    shell.inside(&format!("ln -s {} ~/.local", site.outside.display())).ok();
    site.write("home/.local/lib/python3.0/site-packages/tool.py", "");
    shell.inside("true").ok();
    assert!(!site.outside.join("lib").exists());
    assert_has(site.events_of(site.last()["id"].as_str().unwrap(), "warning")[0].to_string(), "--home");
    let planted = shell.run(site.shell(&["--home", "new"], "ls ~/.local/lib/*/*/*")).ok();
    assert!(Path::new(planted.trim()).ends_with("pinfold-user.pth"));
}
