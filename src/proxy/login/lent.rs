//! A login that is lent to a run, and the hosts that it is for.

use std::io;

use super::file::LoginFile;
use crate::{
    model::{Subscription, Target, UsersLogin},
    policy::request::RequestPath,
};

pub struct Login {
    pub users: UsersLogin,
}

impl Login {
    pub fn concerns(&self, target: &Target) -> bool {
        self.users.subscription.token_host == *target || self.is_sent_to(target)
    }

    pub fn is_refreshed_at(&self, target: &Target, path: &RequestPath) -> bool {
        let Subscription { token_host, token_path, .. } = &self.users.subscription;
        token_host == target && *token_path == path.normal
    }

    pub fn is_sent_to(&self, target: &Target) -> bool {
        self.users.subscription.hosts.iter().any(|host| host.matches(&target.host, target.port))
    }

    pub fn read(&self) -> io::Result<LoginFile<'_>> {
        LoginFile::read(&self.users)?.ok_or_else(signed_out)
    }
}

pub fn signed_out() -> io::Error {
    io::Error::other("you have signed out")
}
