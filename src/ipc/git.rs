//! What the helpers that git starts inside a run ask of the keeper. Any process of the run can send these.

use serde::{Deserialize, Serialize};

/// The roles in which git starts pinfold's binary.
pub const SIGN_ROLE: &str = "__git-sign";
pub const NOTICE_ROLE: &str = "__git-notice";
/// With the sandbox off there is no proxy, and this variable names the keeper's address.
pub const ADDRESS_VARIABLE: &str = "PINFOLD_PROXY";
/// Of a commit or a tag that is to be signed.
pub const MAX_OBJECT: usize = 1 << 20;

/// The values of `gpg.format`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum SignatureFormat {
    OpenPgp,
    X509,
    Ssh,
}

impl SignatureFormat {
    pub const ALL: [Self; 3] = [Self::OpenPgp, Self::X509, Self::Ssh];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|format| format.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::OpenPgp => "openpgp",
            Self::X509 => "x509",
            Self::Ssh => "ssh",
        }
    }

    pub fn usual_program(self) -> &'static str {
        match self {
            Self::OpenPgp => "gpg",
            Self::X509 => "gpgsm",
            Self::Ssh => "ssh-keygen",
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum GitRequest {
    Sign(SignRequest),
    /// git has come to the script that has the warning of this number.
    Notice(usize),
    /// git could not check a signature, for lack of the public key.
    Unverified,
}

#[derive(Serialize, Deserialize)]
pub struct SignRequest {
    pub format: SignatureFormat,
    /// As git named it. It only selects among the keys in the user's own config.
    pub key: String,
    /// In base64.
    pub object: String,
    /// Whether a setting asks for the signature, and not only the command line.
    pub is_configured: bool,
    /// Whether the run could sign with that key by itself, as a project's tests may.
    pub has_key: bool,
}

#[derive(Serialize, Deserialize)]
pub enum GitReply {
    /// Empty if git is to go on without one.
    Signature(String),
    /// The key is none of the user's, so the run is to use its own.
    SignInside,
    Refused(String),
    Noted,
}

pub const UNVERIFIED: &str = "git cannot check a signature in this run, because your GnuPG keyring stays outside; import \
                              the public key in the run with `gpg --import`, or check the signature outside";
