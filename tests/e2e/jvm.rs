//! The JVM finds the run's directories, its authorities and its other JVMs, with nothing set for it.

use crate::support::*;

/// A JVM that starts quickly.
const JAVA: &str = "java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC";

/// A directory with the compiled class.
fn compiled(name: &str, body: &str) -> Site {
    let built = Site::new();
    let source =
        format!("class {name} {{ public static void main(String[] words) throws Exception {{ {body} }} }}");
    let file = built.write(&format!("ws/{name}.java"), source);
    built.command("javac").args(["-J-XX:TieredStopAtLevel=1", &file]).done().ok();
    built
}

#[test]
fn one_jvm_finds_another_and_attaches_to_it() {
    // Mockito's inline mock maker attaches from a second process in the same way.
    let body = "var pid = \"\" + ProcessHandle.current().pid(); \
                var jcmd = new ProcessBuilder(\"jcmd\", \"-J-XX:TieredStopAtLevel=1\", \"Attached\", \"VM.uptime\"); \
                var said = new String(jcmd.start().getInputStream().readAllBytes()); \
                System.out.print(said.matches(pid + \":\\n[0-9.]+ s\\n\") ? \"attached\" : said);";
    let built = compiled("Attached", body);
    let classes = built.ws.to_str().unwrap();
    for site in Site::each_sandbox() {
        assert_eq!(site.sh(&["--read", classes], &format!("{JAVA} -cp {classes} Attached")).ok(), "attached");
    }
}

#[test]
fn the_jvm_trusts_ca_files_and_the_runs_authority_beside_its_own() {
    let body = "var trust = javax.net.ssl.TrustManagerFactory.getInstance(\"PKIX\"); \
                trust.init((java.security.KeyStore) null); \
                var own = ((javax.net.ssl.X509TrustManager) trust.getTrustManagers()[0]).getAcceptedIssuers(); \
                System.out.print((own.length > 50) + \" \"); \
                System.out.print(new String(java.net.URI.create(words[0]).toURL().openStream().readAllBytes()));";
    let built = compiled("Get", body);
    let classes = built.ws.to_str().unwrap();
    let allowed = "network.allow = ['forge.test']\nnetwork.hosts = { 'forge.test' = '127.0.0.1' }\n";
    for backend in ["bwrap", "landlock"] {
        let site = Site::new();
        let forge = Forge::new(&site);
        site.configure(&format!("{}backend = '{backend}'", site.authority()));
        let get = |url: &str| format!("{JAVA} -cp {classes} Get {url}/hello");
        for credential in ["", "[credentials.forge]\nenv = 'T'\nhosts = ['forge.test']\n"] {
            let policy = site.policy(format!("{allowed}{credential}"));
            let mut run = site.shell(&[&policy, "--read", classes], &get(&forge.url));
            let run = run.env("T", TOKEN).done();
            assert!(!run.err.contains("Picked up"), "{}", run.err);
            assert_has(run.ok(), "true hello");
        }
        let outside = get(&forge.url.replace("forge.test", "127.0.0.1"));
        site.command("sh").args(["-c", &outside]).done().fails(1, "unable to find valid certification path");
    }
}

#[test]
fn the_jvm_is_sent_to_tmpdir_only_where_tmp_is_closed() {
    for site in Site::bwrap_and_landlock() {
        let script = "echo $JAVA_TOOL_OPTIONS | sed s,$TMPDIR,TMPDIR,";
        assert_eq!(site.sh(&[], script).ok(), "\n");
        assert_eq!(site.sh(&["--read", "/tmp"], script).ok(), "-Djava.io.tmpdir=TMPDIR\n");
    }
}
