//! What git starts inside a run in place of gpg, ssh-keygen, or a hook of the user's.

use std::{
    env,
    ffi::OsString,
    fs,
    io::{self, Read, Write},
    os::unix::{net::UnixStream, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, ExitCode, Stdio},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use memchr::memmem;

use super::service::call;
use crate::{
    ipc::git::{GitReply, GitRequest, MAX_OBJECT, SignRequest, SignatureFormat, UNVERIFIED},
    sys::disk,
};

pub fn notice(number: &str) -> io::Result<()> {
    call(&GitRequest::Notice(number.parse().map_err(io::Error::other)?)).map(drop)
}

/// As `gpg.FORMAT.program`. `arguments` are git's.
pub fn sign_or_verify(format: &str, arguments: &[OsString]) -> io::Result<ExitCode> {
    let format = SignatureFormat::named(format).ok_or(io::ErrorKind::InvalidInput)?;
    let after = |flag: &str| arguments.iter().skip_while(|word| *word != flag).nth(1);
    let is_ssh = format == SignatureFormat::Ssh;
    let (key, file) = match (after("-bsau"), after("-f"), arguments.last()) {
        (Some(key), ..) if !is_ssh => (key, None),
        (_, Some(key), Some(file)) if is_ssh && after("-Y").is_some_and(|verb| verb == "sign") => {
            (key, Some(file))
        }
        _ if is_ssh => {
            return Err(missing(format, Command::new(format.usual_program()).args(arguments).exec()));
        }
        _ => return verify_with_gpg(format, arguments),
    };
    let mut object = Vec::new();
    match file {
        Some(file) => fs::File::open(file)?.read_to_end(&mut object)?,
        None => io::stdin().read_to_end(&mut object)?,
    };
    let has_key = if is_ssh { has_ssh_key(key.as_ref()) } else { has_gpg_key(format, key) };
    let request = SignRequest {
        format,
        key: if is_ssh { ssh_key_name(key.as_ref())? } else { key.to_string_lossy().into() },
        // One byte too many is enough for the keeper to refuse it.
        object: BASE64_STANDARD.encode(&object[..object.len().min(MAX_OBJECT + 1)]),
        is_configured: is_configured(&object),
        has_key,
    };
    let signature = match call(&GitRequest::Sign(request)) {
        Ok(GitReply::Signature(signature)) => signature,
        Ok(GitReply::Refused(why)) => return Err(io::Error::other(why)),
        Err(error) if !has_key => {
            return Err(io::Error::other(format!("cannot ask for a signature: {error}")));
        }
        Ok(GitReply::SignInside | GitReply::Noted) | Err(_) => {
            return sign_inside(format, arguments, &object);
        }
    };
    // git adds nothing to the object for an empty signature.
    match file {
        Some(file) => fs::write([file.as_os_str(), ".sig".as_ref()].join("".as_ref()), signature)?,
        None => {
            io::stdout().write_all(signature.as_bytes())?;
            io::stderr().write_all(b"\n[GNUPG:] SIG_CREATED \n")?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn missing(format: SignatureFormat, error: io::Error) -> io::Error {
    io::Error::other(format!("cannot start {} in the run: {error}", format.usual_program()))
}

fn exit_code(status: std::process::ExitStatus) -> ExitCode {
    ExitCode::from(status.code().map_or(1, |code| code as u8))
}

fn sign_inside(format: SignatureFormat, arguments: &[OsString], object: &[u8]) -> io::Result<ExitCode> {
    let mut command = Command::new(format.usual_program());
    command.args(arguments);
    if format == SignatureFormat::Ssh {
        return Err(missing(format, command.exec()));
    }
    let mut child = command.stdin(Stdio::piped()).spawn().map_err(|error| missing(format, error))?;
    if let Some(mut stdin) = child.stdin.take() {
        // If gpg stops reading, its status says why.
        let _ = stdin.write_all(object);
    }
    child.wait().map(exit_code)
}

fn verify_with_gpg(format: SignatureFormat, arguments: &[OsString]) -> io::Result<ExitCode> {
    let mut command = Command::new(format.usual_program());
    command.args(arguments).stdin(Stdio::inherit()).stderr(Stdio::inherit());
    let output = command.output().map_err(|error| missing(format, error))?;
    io::stdout().write_all(&output.stdout)?;
    if memmem::find(&output.stdout, b"[GNUPG:] NO_PUBKEY").is_some() {
        writeln!(io::stderr(), "pinfold: {UNVERIFIED}")?;
        // git shows that line for most commands, and this is for the others.
        let _ = call(&GitRequest::Unverified);
    }
    Ok(exit_code(output.status))
}

/// The key as the user's config would name it. git has put a literal key in a file, and the run's `HOME` in place of `~`.
fn ssh_key_name(path: &Path) -> io::Result<String> {
    if path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".git_signing_key_tmp")) {
        return Ok(format!("key::{}", fs::read_to_string(path)?.trim()));
    }
    let in_home = env::var_os("HOME").and_then(|home| path.strip_prefix(home).ok());
    Ok(in_home.map_or(path.to_owned(), |rest| Path::new("~").join(rest)).to_string_lossy().into())
}

fn has_ssh_key(path: &Path) -> bool {
    let is_private = |path: &Path| {
        disk::read_limited(path, 100).is_ok_and(|start| memmem::find(&start, b"PRIVATE KEY").is_some())
    };
    is_private(path)
        || is_private(&path.with_extension(""))
        || env::var_os("SSH_AUTH_SOCK").is_some_and(|socket| UnixStream::connect(socket).is_ok())
}

fn has_gpg_key(format: SignatureFormat, key: &OsString) -> bool {
    let in_home = || Some(Path::new(&env::var_os("HOME")?).join(".gnupg"));
    let home = env::var_os("GNUPGHOME").map(PathBuf::from).or_else(in_home).unwrap_or_default();
    // gpg would make its directory and start its agent, only to say no.
    fs::read_dir(home.join("private-keys-v1.d")).is_ok_and(|mut keys| keys.next().is_some())
        && Command::new(format.usual_program())
            .args(["--batch", "--list-secret-keys", "--"])
            .arg(key)
            .output()
            .is_ok_and(|output| output.status.success())
}

fn is_configured(object: &[u8]) -> bool {
    let keys: &[&str] = if object.starts_with(b"tree ") {
        &["commit.gpgSign"]
    } else {
        &["tag.gpgSign", "tag.forceSignAnnotated"]
    };
    keys.iter().any(|key| {
        let output = Command::new("git").args(["config", "--bool", "--get", key]).output();
        output.is_ok_and(|output| output.stdout == b"true\n")
    })
}
