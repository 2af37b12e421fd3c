//! `pinfold policy init`.

use std::os::unix::fs::symlink;

use crate::support::*;

const PINS: &str = "network.hosts = { 'forge.test' = '127.0.0.1' }";

fn allowed(policy: &str) -> Vec<String> {
    let policy: toml::Table = policy.parse().unwrap();
    policy["network"]["allow"].as_array().unwrap().iter().map(|host| host.as_str().unwrap().into()).collect()
}

/// With the caller's own npm.
fn printed(site: &Site) -> String {
    let path = format!("{}/bin:/usr/bin:{}", site.outside.display(), std::env::var("PATH").unwrap());
    site.pinfold(&["policy", "init", "-o", "-"]).env("PATH", path).done().ok()
}

#[test]
fn it_has_the_hosts_of_each_tool_that_the_project_uses_and_no_password() {
    let site = Site::new();
    site.write("home/.npmrc", "registry=https://me:hush@npm.test/\n@a:registry=https://scope.test:8443/");
    site.write("home/.config/pip/pip.conf", "[global]\nindex-url = https://me:hush@pip.test/simple");
    site.write(
        "home/.cargo/config.toml",
        "[source.a]\nreplace-with = 'b'\n[source.b]\nregistry = 'sparse+https://index.test/'",
    );
    site.write(
        "home/.cargo/registry/index/index.test-01/config.json",
        r#"{"dl": "https://crates.test/{crate}"}"#,
    );
    site.write("home/.cargo/registry/index/old.test-02/config.json", r#"{"dl": "https://old.test/"}"#);
    site.script("outside/bin/go", "#!/bin/sh\necho 'https://go.test|http://second.test,direct'");
    assert_eq!(allowed(&printed(&site)), [""; 0]);

    ["package.json", "Cargo.toml", "go.mod"]
        .into_iter()
        .for_each(|name| drop(site.write(&format!("ws/{name}"), "")));
    site.write("ws/requirements.txt", "--extra-index-url=https://extra.test/\n# -i https://comment.test/");
    site.repository();
    site.git("remote add a https://me:hush@forge.test/team/app.git");
    site.git("remote add b git@ssh.test:team/app.git");
    let policy = printed(&site);
    let expected = "scope.test:8443 npm.test:443 pip.test:443 extra.test:443 index.test:443 crates.test:443 go.test:443 \
                    second.test:80 forge.test:443 ssh.test:22";
    assert_eq!(allowed(&policy).join(" "), expected);
    assert!(!policy.contains("hush") && !policy.contains("could not tell"), "{policy}");
    assert_has(&policy, "# allow = [\"GET /team/app.git/**\",");
    let inside = site.sh(&[&site.policy(policy)], "echo $npm_config_registry $PIP_INDEX_URL $GOPROXY").ok();
    assert_eq!(
        inside,
        "https://npm.test/ https://pip.test/simple https://go.test/|http://second.test/,direct\n"
    );
}

#[test]
fn of_two_indexes_it_carries_the_one_that_pip_heeds() {
    let site = Site::new();
    site.write("ws/requirements.txt", "");
    site.write("home/.config/pip/pip.conf", "[global]\nindex-url = https://file.test/");
    let mut init = site.pinfold(&["policy", "init", "-o", "-"]);
    assert_has(
        init.env("PIP_INDEX_URL", "https://env.test/").done().ok(),
        "PIP_INDEX_URL = \"https://env.test/\"",
    );
}

#[test]
fn it_asks_pip_for_its_defaults_and_says_where_it_cannot_tell() {
    let site = Site::new();
    site.write("ws/Cargo.toml", "");
    site.write("ws/Gemfile", "");
    site.write(
        "ws/requirements.txt",
        "git+https://git.test/a.git\nb @ https://files.test/b.whl\n-r more.txt",
    );
    site.write("ws/pyproject.toml", "[[tool.uv.index]]\nurl=\"https://uv.test/simple\"");
    let policy = site
        .pinfold(&["policy", "init", "-o", "-"])
        .env("PATH", "/usr/bin")
        .env("PIP_CONFIG_FILE", "/dev/null")
        .done()
        .ok();
    assert_eq!(policy.matches("from pip's default").count(), 2, "{policy}");
    for part in [
        "# cargo: could not tell",
        "# Bundler: pinfold cannot find the hosts for Gemfile",
        "# cannot read more.txt: No such file",
        "git.test:443",
        "files.test:443",
        "\"uv.test:443\"",
    ] {
        assert_has(&policy, part);
    }
}

#[test]
fn what_it_writes_lets_the_tools_through_and_protects_itself() {
    let site = Site::new();
    let forge = Forge::new(&site);
    site.configure(&site.authority());
    site.write("pf/policies/base.toml", PINS);
    site.write(
        "outside/forge/tiny",
        r#"{"name": "tiny", "dist-tags": {"latest": "1.2.3"}, "versions": {"1.2.3": {"version": "1.2.3"}}}"#,
    );
    site.write("ws/package.json", "{}");
    site.write("ws/.npmrc", format!("registry={}/\nupdate-notifier=false", forge.url));
    site.repository();
    site.git(&format!("remote add origin {}/team/app.git", forge.url));
    site.cli(&["policy", "init"]).ok();
    let written = site.read("pinfold.toml").unwrap();
    let run = |flags: &[&str], script: &str| {
        site.shell(flags, script)
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("FORGE_TOKEN", TOKEN)
            .done()
    };
    let view = "npm view --fetch-retries=0 tiny version";
    assert_eq!(
        run(&["--policy=./pinfold.toml"], &format!("{view} && echo widened >> pinfold.toml")).ok(),
        "1.2.3\n"
    );
    assert_has(run(&[], &format!("tee -a pinfold.toml && ! {view} 2>&1")).ok(), "403");

    site.cli(&["policy", "init"]).fails(1, "exists already");
    assert_eq!(site.read("pinfold.toml").unwrap(), written);

    let (start, example) = written.split_once("# [credentials").unwrap();
    let policy = site.policy(format!("{start}[credentials{}", example.replace("# ", "")));
    run(&[&policy], "git push -q origin HEAD:agent/a").ok();
    assert_has(forge.refs(&site), "agent/a first");

    site.cli(&["policy", "init", "-o", "a[1].toml"]).ok();
    run(&["--policy=./a[1].toml"], "echo widened >> 'a[1].toml'").ok();
    assert!(!site.read("a[1].toml").unwrap().contains("widened"));
}

#[test]
fn nothing_of_the_projects_is_executed_or_gets_into_the_policy() {
    let site = Site::new();
    let mark = site.outside.join("ran");
    let planted = format!("#!/bin/sh\ntouch {}\n", mark.display());
    site.repository();
    for name in ["npm", "node", "python3", "go", "git"] {
        site.script(&format!("ws/bin/{name}"), &planted);
    }
    let hook = site.write("ws/hook.js", format!("require('fs').writeFileSync({mark:?}, '')"));
    site.write("ws/pip.py", format!("open({mark:?}, 'w')"));
    ["package.json", "setup.py", "go.mod"]
        .into_iter()
        .for_each(|name| drop(site.write(&format!("ws/{name}"), "{}")));
    site.write(
        "ws/.npmrc",
        "registry=https://ok.test/\"]\rmode='open'\n@a:registry=https://*.test/\n@b:registry=http://127.0.0.1:1/\n@c:registry=http://*/",
    );
    site.command("mkfifo").arg("requirements.txt").done().ok();
    site.git("remote add origin https://forge.test/a\"]\\b");
    site.git(&format!("config core.fsmonitor {}/bin/git", site.ws.display()));
    symlink(site.ws.join("bin"), site.outside.join("linked")).unwrap();
    symlink(site.ws.join("bin/go"), site.outside.join("go")).unwrap();
    let (ws, outside) = (site.ws.display(), site.outside.display());
    let path =
        format!("bin::{ws}/bin:{outside}/linked:{outside}:/usr/bin:{}", std::env::var("PATH").unwrap());
    let env = [("PATH", path), ("NODE_OPTIONS", format!("--require={hook}"))];

    let policy = site
        .pinfold(&["policy", "init", "-o", "-"])
        .envs(env.clone())
        .env("PIP_INDEX_URL", "https://pip.test")
        .done()
        .ok();
    assert!(!mark.exists());
    assert_eq!(allowed(&policy), ["ok.test:443", "pip.test:443", "forge.test:443"]);
    assert_has(&policy, "GET /OWNER/REPOSITORY.git/**");
    assert!(!policy.contains("open"), "{policy}");
    site.command("/bin/sh").args(["-c", "npm"]).envs(env).done();
    assert!(mark.exists());

    symlink(site.outside.join("elsewhere"), site.ws.join("pinfold.toml")).unwrap();
    site.pinfold(&["policy", "init"]).env("PATH", "").done().fails(1, "exists already");
}

#[test]
fn it_searches_a_monorepo_but_not_what_is_installed_or_ignored() {
    let site = Site::new();
    let utf16: Vec<u8> =
        "\u{feff}-i https://wide.test/\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    site.write("ws/tools/requirements-dev.txt", utf16);
    let files = [
        (
            "services/api/requirements.txt",
            "-i https://api.test/ # not https://no.test\n-r ../../shared/pins.txt",
        ),
        ("shared/pins.txt", "--index-url \\\n  https://included.test/\n-r ../services/api/requirements.txt"),
        ("requirements/ci.txt", "-ihttps://ci.test/"),
        ("lib/uv.toml", "extra-index-url = [\n  'https://list.test/',\n]"),
        (
            "web/package.json",
            r#"{"homepage": "https://no.test", "devDependencies": {"a": "git+https://dep.test/a"}}"#,
        ),
        ("web/.npmrc", "registry=https://web.test/"),
        ("rust/a/Cargo.toml", "[dependencies]\nb = { git = 'https://crate.test/b' }"),
        ("go/go.work", ""),
        (
            "java/pom.xml",
            "<project><url>https://no.test</url><properties><own>https://maven.test/</own></properties><repositories>\
             <repository><url>${own}</url></repository><!-- <url>https://no.test</url> --></repositories></project>",
        ),
        (
            "app/build.gradle.kts",
            "repositories {\n  // https://no.test\n  maven(\"https://gradle.test/m2\")\n}",
        ),
        ("app/gradle/wrapper/gradle-wrapper.properties", "distributionUrl=https\\://wrapper.test/g.zip"),
        ("site/x\ny/composer.json", ""),
        (".gitignore", "/out/\n"),
        ("env/pyvenv.cfg", ""),
    ];
    for (name, text) in files {
        site.write(&format!("ws/{name}"), text);
    }
    for skipped in ["web/node_modules/a", "vendor", "out", "env/lib"] {
        site.write(&format!("ws/{skipped}/requirements.txt"), "-i https://no.test/");
    }
    site.write(&format!("ws/{}requirements.txt", "d/".repeat(33)), "-i https://no.test/");
    site.write("home/.npmrc", "registry=https://own.test/");
    site.script("outside/bin/go", "#!/bin/sh\necho https://go.test");
    let done = site.pinfold(&["policy", "init", "-o", "-"]).env("PATH", site.outside.join("bin")).done();
    assert_has(&done.err, "Composer: pinfold cannot find the hosts for site/x?y/composer.json");
    assert_has(&done.err, "the search stopped 32 levels down");
    let policy = done.ok();
    let mut hosts = allowed(&policy);
    hosts.sort();
    assert_eq!(
        hosts.join(" ").replace(".test:443", ""),
        "api ci crate dep go gradle included list maven own web wide wrapper"
    );
    assert_has(&policy, "from the project's services/api/requirements.txt");
    assert!(!policy.contains("npm_config_registry ="), "{policy}");
}

#[test]
fn it_knows_npms_shorthands_for_a_repository() {
    let cases = [
        ("github:x/y", "github.com:443 codeload.github.com:443"),
        ("x/z#semver:^1", "github.com:443 codeload.github.com:443"),
        ("gitlab:x/y", "gitlab.com:443"),
        ("bitbucket:x/y", "bitbucket.org:443"),
        ("git@ssh.test:x/y.git", "ssh.test:22"),
        ("../y", ""),
        ("packs/y.tgz", ""),
        ("npm:@x/y@1", ""),
    ];
    let site = Site::new();
    for (version, hosts) in cases {
        site.write("ws/package.json", format!(r#"{{"dependencies": {{"a": "{version}"}}}}"#));
        let policy = site.pinfold(&["policy", "init", "-o", "-"]).env("PATH", "").done().ok();
        assert_eq!(allowed(&policy).join(" "), hosts, "{version}");
    }
}
