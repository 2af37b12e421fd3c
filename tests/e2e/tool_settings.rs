//! A run's package managers have the user's settings, and none of the user's secrets.

use crate::support::*;

#[test]
fn npm_runs_no_script_that_the_user_has_turned_off() {
    let site = Site::new();
    let path = std::env::var("PATH").unwrap();
    site.write("ws/package.json", r#"{"scripts": {"postinstall": "touch ran"}}"#);
    let install = "npm install --offline --no-audit --no-update-notifier >/dev/null && ls";
    let runs_script = || site.shell(&[], install).env("PATH", &path).done().ok().contains("ran");
    site.write("home/.npmrc", "\u{feff}ignore-scripts = true ; safer\r\n");
    assert!(!runs_script());
    std::fs::remove_file(site.home.join(".npmrc")).unwrap();
    assert!(runs_script());
}

#[test]
fn each_file_arrives_without_its_secrets_proxies_and_programs() {
    let files = [
        (
            ".npmrc",
            "# hush\nsave-exact\nregistry=https://me:hu#sh@npm.test/ # hush\n//npm.test/:_authToken=hush\n_password=1\n\
             proxy=http://hush.test\nscript-shell=hush\nfund=${SET}\ntag=${UNSET}\n@a:registry=https://me:hush/x@a.test\n",
            ".npmrc",
            "save-exact=true\nregistry=https://npm.test/\nfund=${SET}\n",
        ),
        (
            ".yarnrc",
            "yarn-path \"hush\"\n--install.ignore-scripts true\n",
            ".yarnrc",
            "--install.ignore-scripts true\n",
        ),
        (
            ".yarnrc.yml",
            "enableScripts: false # hush\nplugins:\n  - path: hush\n    checksum: 1\nnpmScopes:\n  a:\n    npmAuthToken: hush\n  \
             b:\n    npmRegistryServer: \"https://b.test\"\n",
            ".yarnrc.yml",
            "enableScripts: false\nnpmScopes:\n  b:\n    npmRegistryServer: \"https://b.test\"\n",
        ),
        (
            ".config/pip/pip.conf",
            "[global]\r\nproxy = http://hush.test\r\nextra_index_url =\r\n  https://hush@a.test\r\n  https://b.test\r\n\
             [install]\r\nrequire-virtualenv: yes\r\n",
            ".pip/pip.conf",
            "[global]\nextra-index-url = https://a.test https://b.test\n[install]\nrequire-virtualenv = yes\n",
        ),
        (
            ".config/uv/uv.toml",
            "no-build = true\npublish-url = 'hush'\n[[index]]\nurl = 'https://me:hush@uv.test'\n",
            ".config/uv/uv.toml",
            "index = [{ url = \"https://uv.test\" }]\nno-build = true\n",
        ),
        (
            ".cargo/config.toml",
            "[build]\njobs = 1\nrustc-wrapper = 'hush'\nrustflags = ['-Clinker=hush']\n[env]\nA = { value = 'hush', force = true }\n\
             [registries.a]\nindex = 'sparse+https://a.test/'\ntoken = 'hush'\n",
            ".cargo/config.toml",
            "build.jobs = 1\nregistries.a.index = \"sparse+https://a.test/\"\n",
        ),
        (
            ".config/go/env",
            "GOPROXY=https://me:hush@go.test,direct\nGOFLAGS=-toolexec=hush\nCC=hush\nCGO_ENABLED=0\n",
            ".config/go/env",
            "GOPROXY=https://go.test,direct\nCGO_ENABLED=0\n",
        ),
    ];
    for site in Site::bwrap_and_landlock() {
        let (mut script, mut expected) = (String::from("cd; cat"), String::new());
        for (name, text, in_run, kept) in files {
            site.write(&format!("home/{name}"), text);
            script += &format!(" {in_run}");
            expected += kept;
        }
        assert_eq!(site.sh(&["-e", "SET=false"], &script).ok(), expected);
        let warnings = format!("{:?}", site.events_of(site.last()["id"].as_str().unwrap(), "warning"));
        assert_has(&warnings, "script-shell");
        assert!(!warnings.contains("hush"), "{warnings}");

        site.sh(&[], "echo own=1 >> ~/.npmrc").ok();
        site.write("home/.npmrc", "audit=false");
        assert_eq!(site.sh(&[], "cat ~/.npmrc").ok(), "audit=false\nown=1\n");
        assert_eq!(site.sh(&["--deny", "~/.npmrc"], "cat ~/.npmrc").ok(), "own=1\n");
    }
}
