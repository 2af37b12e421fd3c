//! The keeper signs a run's commits and tags where the policy says so, with a key that the run never has.

use crate::{
    git_settings::{ANN, outside},
    support::*,
};

const COMMIT: &str = "git commit -q --allow-empty -m x";
const SIGN: &str = "git.sign = true";

fn use_ssh_key(site: &Site) {
    site.repository();
    let config = "[user]\nsigningKey = ~/.ssh/key.pub\n[gpg]\nformat = ssh\n[gpg \"ssh\"]\nallowedSignersFile = ~/.ssh/signers\n\
                  [commit]\ngpgSign = true\n[tag]\ngpgSign = true\n";
    site.write("home/.gitconfig", ANN.to_owned() + config);
    let script = "mkdir ~/.ssh; cd ~/.ssh; for k in key other; do ssh-keygen -qt ed25519 -N '' -f $k; done; \
                  echo ann@home.test $(cat key.pub) > signers";
    outside(site, script).ok();
}

fn events(site: &Site, kind: &str) -> Vec<serde_json::Value> {
    site.events_of(site.last()["id"].as_str().unwrap(), kind)
}

fn is_signed(site: &Site, object: &str) -> bool {
    site.git(&format!("cat-file -p {object}")).contains("-----BEGIN")
}

#[test]
fn an_ssh_key_signs_commits_and_tags_and_stays_outside() {
    for site in Site::each_backend() {
        use_ssh_key(&site);
        let done = site
            .sh(&[&site.policy(SIGN)], &format!("{COMMIT} && git tag -m t v1 && git log -1 --format=%G?"));
        assert_eq!((&*done.err, &*done.out), ("", "G\n"));
        outside(&site, "git verify-commit HEAD && git verify-tag v1").ok();
        let signed = events(&site, "signed");
        assert_eq!([&signed[0]["object"], &signed[1]["object"]], ["commit", "tag"]);
        assert_eq!(signed[1]["target"], site.git("rev-parse HEAD").trim());
        assert_eq!(site.files_with(&site.base, "PRIVATE KEY"), "");
        if site.last()["sandbox"]["backend"] != "none" {
            assert_ne!(
                site.sh(&[&site.policy(SIGN)], &format!("cat {}/.ssh/key", site.home.display())).code,
                0
            );
        }
    }
}

#[test]
fn a_key_in_the_users_ssh_agent_signs_and_the_agent_stays_outside() {
    for site in Site::bwrap_and_landlock() {
        use_ssh_key(&site);
        let socket = site.outside.join("agent");
        let _agent = site.command("ssh-agent").arg("-Da").arg(&socket).begin();
        until("the agent has the key", || {
            site.command("ssh-add").arg(site.home.join(".ssh/key")).env("SSH_AUTH_SOCK", &socket).done().code
                == 0
        });
        let choices = [
            "git config --global user.signingKey \"key::$(cat ~/.ssh/key.pub)\"; rm ~/.ssh/key",
            "git config --global --unset user.signingKey; git config --global gpg.ssh.defaultKeyCommand 'ssh-add -L'",
        ];
        for choice in choices {
            outside(&site, choice).ok();
            let script = format!("{COMMIT} && test -z \"$SSH_AUTH_SOCK\"");
            site.shell(&[&site.policy(SIGN)], &script).env("SSH_AUTH_SOCK", &socket).done().ok();
            outside(&site, "git verify-commit HEAD").ok();
        }
    }
}

/// Ends the gpg-agent of the site's own home.
struct GpgAgent<'a>(&'a Site);

impl Drop for GpgAgent<'_> {
    fn drop(&mut self) {
        outside(self.0, "gpgconf --kill gpg-agent");
    }
}

#[test]
fn a_gpg_key_signs_and_a_check_inside_says_why_it_cannot() {
    for site in Site::bwrap_and_landlock() {
        if outside(&site, "gpg --version").code != 0 {
            return skip("there is no gpg");
        }
        site.repository();
        site.write("home/.gitconfig", ANN.to_owned() + "[commit]\ngpgSign = true\n");
        let agent = GpgAgent(&site);
        outside(&site, "gpg --batch --passphrase '' --quick-gen-key 'Ann <ann@home.test>' ed25519").ok();
        site.sh(&[&site.policy(SIGN)], COMMIT).ok();
        outside(&site, "git verify-commit HEAD").ok();
        // Now the keeper's gpg has to start an agent.
        drop(agent);
        site.sh(&[&site.policy(SIGN)], "git tag -sm t v1").ok();
        outside(&site, "git verify-tag v1").ok();
        site.sh(&[], "git verify-commit HEAD").fails(1, "your GnuPG keyring stays outside");
        site.sh(&[], COMMIT).fails(0, "git.sign");
        assert!(!is_signed(&site, "HEAD"));
    }
}

#[test]
fn without_the_policy_a_commit_is_unsigned_and_the_user_is_told() {
    for site in Site::each_backend() {
        use_ssh_key(&site);
        assert_eq!(site.sh(&[], "git status -s; git log --oneline").err, "");
        let done = site.sh(&[], &format!("{COMMIT} && {COMMIT} && git tag -m t v1"));
        assert_eq!(done.err.matches("a commit that git would have signed is unsigned").count(), 1);
        done.fails(0, "git.sign");
        assert_eq!(events(&site, "warning")[0]["about"], "git");
        assert!(!is_signed(&site, "HEAD") && !is_signed(&site, "v1"));
        site.git("fsck --strict");

        site.write("home/.gitconfig", ANN);
        site.sh(&[], &format!("{COMMIT} -S")).fails(128, "this run may not sign a commit");
        site.git("config commit.gpgSign true");
        site.sh(&[], COMMIT).fails(0, "git.sign");
    }
}

#[test]
fn the_run_chooses_neither_the_key_nor_the_program_nor_another_kind_of_data() {
    for site in Site::bwrap_and_landlock() {
        use_ssh_key(&site);
        let sign = site.policy(SIGN);
        let other =
            format!("git -c user.signingKey={}/.ssh/other commit --allow-empty -m x", site.home.display());
        site.sh(&[&sign], &other).fails(128, "only with a key that your global git config names");
        outside(&site, &other).ok();

        let ask = "$(git config gpg.ssh.program) -Y sign -n git -f ~/.ssh/key.pub data";
        site.sh(&[&sign], &format!("echo I owe you > data; {ask}")).fails(1, "only a commit or a tag");
        let commit = "git cat-file commit main~ > data";
        site.sh(&[&sign], &format!("{commit}; {ask}")).ok();
        site.sh(&[&sign], &format!("{commit}; head -c 2000000 /dev/zero >> data; {ask}"))
            .fails(1, "over 1 MiB");

        let marker = site.outside.join("ran");
        let text = format!("#!/bin/sh\ntouch {}\nexec /usr/bin/ssh-keygen \"$@\"\n", marker.display());
        let planted = site.script("ws/bin/ssh-keygen", &text);
        site.shell(&[&sign], COMMIT)
            .env("PATH", format!("{}/bin:/usr/local/bin:/usr/bin:/bin", site.ws.display()))
            .done()
            .ok();
        outside(&site, &format!("git config --global gpg.ssh.program {planted}")).ok();
        site.sh(&[&sign], COMMIT).fails(128, "the run could have written");
        assert!(!marker.exists());
        outside(&site, &format!("git config --global gpg.ssh.program {}", site.script("home/signer", &text)))
            .ok();
        site.sh(&[&sign], COMMIT).ok();
        assert!(marker.exists());
        site.sh(&[&sign, "--write", "~/.gitconfig"], COMMIT)
            .fails(128, "could write the file that has your signing");
    }
}

#[test]
fn a_key_that_the_run_makes_for_itself_needs_no_policy() {
    for site in Site::bwrap_and_landlock() {
        use_ssh_key(&site);
        let script = "ssh-keygen -qt ed25519 -N '' -f $TMPDIR/k && git -c user.signingKey=$TMPDIR/k commit -q --allow-empty -m x";
        site.sh(&[], script).ok();
        assert!(is_signed(&site, "HEAD") && events(&site, "signed").is_empty());
    }
}

#[test]
fn policy_show_names_the_layer_that_allows_signing() {
    let site = Site::served(&[]);
    let shown =
        |flags: &[&str]| site.cli(&[&["policy", "show", "--json"], flags].concat()).json()["git"][0].clone();
    assert_eq!([&shown(&[])["value"], &shown(&[])["layer"]], ["false", "base"]);
    let allowed = shown(&[&site.policy(SIGN)]);
    assert_eq!(allowed["value"], "true");
    assert_has(allowed["layer"].as_str().unwrap(), "policy1.toml");
}
