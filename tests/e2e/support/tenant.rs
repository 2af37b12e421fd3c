//! Calls for a tenant.

use std::path::PathBuf;

use serde_json::Value;

use super::{Done, Site, api::Reply};

pub struct Tenant<'a> {
    site: &'a Site,
    pub name: &'static str,
    pub root: PathBuf,
    /// A directory in its root.
    pub ws: PathBuf,
}

impl Site {
    /// Config that gives every tenant a root of its own.
    pub fn rooted_tenants(&self) -> String {
        format!("[tenants.default]\ncallers = ['*']\nroot = '{}/{{tenant}}'\n", self.outside.display())
    }

    pub fn tenant(&self, name: &'static str) -> Tenant<'_> {
        let root = self.outside.join(name);
        std::fs::create_dir_all(root.join("ws")).unwrap();
        Tenant { site: self, name, ws: root.join("ws"), root }
    }
}

impl Tenant<'_> {
    #[track_caller]
    pub fn request(&self, method: &str, path: &str, headers: &[&str], body: &Value) -> Reply {
        let own = format!("Pinfold-Tenant: {}", self.name);
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.site.request(method, path, &[&[&*own], headers].concat(), body.as_bytes())
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.request("GET", path, &[], &Value::Null)
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Reply {
        self.request("POST", path, &[], &body)
    }

    /// In its `ws`.
    pub fn cli(&self, arguments: &[&str]) -> Done {
        use super::Exec;
        self.site.pinfold(arguments).env("PINFOLD_TENANT", self.name).current_dir(&self.ws).done()
    }

    pub fn sh(&self, flags: &[&str], script: &str) -> Done {
        self.cli(&[&["run"], flags, &["--", "sh", "-c", script]].concat())
    }

    /// Makes its `ws` a repository.
    pub fn repository(&self) {
        use super::Exec;
        let script = "git init -q -b main; echo one > a.txt; git add .; git -c user.name=A -c user.email=a@example.com commit -qm one";
        self.site.command("sh").args(["-ec", script]).current_dir(&self.ws).done().ok();
    }
}
