//! Answers a Landlock run's look-ups of [users and groups](crate::sandbox::accounts), in the keeper.
//!
//! Landlock cannot give a run an `/etc/passwd` of its own. But glibc asks the name service cache daemon before any
//! other source, and musl asks it after the files. So the run's connections to that daemon's socket end here.

use std::{
    io::{self, Read, Write},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::net::{UnixListener, UnixStream},
    },
    path::Path,
    thread,
    time::Duration,
};

use nix::{
    errno::Errno,
    sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, UnixAddr, sockopt},
    unistd::Group,
};
use tokio::sync::Semaphore;

use crate::{
    model::{Access, Account, Plan},
    sandbox::accounts::{self, GROUP, ID, NAME, PASSWD, field},
    sys::quota::Share,
};

const SOCKET: &[u8] = b"/var/run/nscd/socket";
const VERSION: i32 = 2;
/// glibc's own limit.
const MAX_KEY: usize = 1024;
/// A client sends its request at once.
const PATIENCE: Duration = Duration::from_secs(5);
static UNANSWERED: Semaphore = Semaphore::const_new(256);

const USER_BY_NAME: i32 = 0;
const USER_BY_ID: i32 = 1;
const GROUP_BY_NAME: i32 = 2;
const GROUP_BY_ID: i32 = 3;
const GROUPS_OF_USER: i32 = 15;

/// Whether a connection to `path` is for [`connect`]. A policy may grant the host's own daemon, or deny the files.
pub fn is_asked(path: &[u8], plan: &Plan) -> bool {
    path == SOCKET
        && !plan.sockets.iter().any(|granted| granted.ends_with("nscd/socket"))
        && [PASSWD, GROUP].iter().all(|file| plan.access(Path::new(file)) != Access::Deny)
}

/// Connects the run's `socket` to a thread that answers one request.
pub fn connect(socket: &OwnedFd, plan: &Plan) -> Result<(), Errno> {
    let user = plan.user.clone().ok_or(Errno::ENOENT)?;
    let turn = UNANSWERED.try_acquire().map_err(|_| Errno::EAGAIN)?;
    let share = Share::for_connection(1).ok_or(Errno::EMFILE)?;
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let listener = socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
    // The kernel chooses a name.
    socket::bind(listener.as_raw_fd(), &UnixAddr::new_unnamed())?;
    socket::listen(&listener, Backlog::MAXCONN)?;
    socket::connect(socket.as_raw_fd(), &socket::getsockname::<UnixAddr>(listener.as_raw_fd())?)?;
    let listener = UnixListener::from(listener);
    let stream = loop {
        let (stream, _) = listener.accept().map_err(|_| Errno::ECONNREFUSED)?;
        // Any process of the host could have come first.
        if socket::getsockopt(&stream, sockopt::PeerCredentials)?.pid() as u32 == std::process::id() {
            break stream;
        }
    };
    let serve = move || {
        // A client that gets no answer reads the files.
        let _ = serve(stream, &user);
        drop((turn, share));
    };
    thread::Builder::new().spawn(serve).map(drop).map_err(|_| Errno::EAGAIN)
}

fn serve(mut stream: UnixStream, user: &Account) -> io::Result<()> {
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    let mut header = [[0; 4]; 3];
    stream.read_exact(header.as_flattened_mut())?;
    let [version, kind, length] = header.map(i32::from_ne_bytes);
    if version != VERSION || length as usize > MAX_KEY {
        return Ok(());
    }
    let mut key = vec![0; length as usize];
    stream.read_exact(&mut key)?;
    let key = key.strip_suffix(b"\0").unwrap_or(&key);
    let answer = match kind {
        USER_BY_NAME => user_answer(find_user(user, NAME, key)?),
        USER_BY_ID => user_answer(find_user(user, ID, key)?),
        GROUP_BY_NAME => group_answer(find_group(user, NAME, key)?),
        GROUP_BY_ID => group_answer(find_group(user, ID, key)?),
        GROUPS_OF_USER => {
            let gids = groups_of(user, key)?;
            encode(&[&[VERSION as u32, 1, gids.len() as u32], &gids[..]].concat(), &[])
        }
        _ => return Ok(()),
    };
    stream.write_all(&answer)
}

fn find_user(user: &Account, place: usize, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
    let own = if place == NAME { user.name.clone() } else { user.uid.to_string() };
    if key == own.as_bytes() {
        return Ok(accounts::user_line(user));
    }
    Ok(accounts::find(&accounts::read(PASSWD.as_ref())?, place, key).map(Vec::from))
}

/// The directory service is asked only about the user's own groups, so no text of the run's reaches it.
fn find_group(user: &Account, place: usize, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
    if let Some(line) = accounts::find(&accounts::read(GROUP.as_ref())?, place, key) {
        return Ok(Some(line.into()));
    }
    for gid in [user.gid].iter().chain(&user.groups) {
        if (place == NAME || key == gid.to_string().as_bytes())
            && let Some(group) = Group::from_gid((*gid).into())?
            && (place == ID || key == group.name.as_bytes())
        {
            return Ok(accounts::group_line(&group, user));
        }
    }
    Ok(None)
}

fn groups_of(user: &Account, name: &[u8]) -> io::Result<Vec<u32>> {
    let file = accounts::read(GROUP.as_ref())?;
    let listed = accounts::lines(&file).filter(|line| members(line).any(|member| member == name));
    let mut gids: Vec<u32> = listed.filter_map(|line| number(field(line, ID))).collect();
    if name == user.name.as_bytes() {
        for gid in &user.groups {
            if !gids.contains(gid) {
                gids.push(*gid);
            }
        }
    }
    Ok(gids)
}

fn members(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    field(line, 3).split(|byte| *byte == b',').filter(|member| !member.is_empty())
}

fn number(text: &[u8]) -> Option<u32> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// A length counts the NUL that ends its string.
fn length(text: &[u8]) -> u32 {
    text.len() as u32 + 1
}

fn user_answer(line: Option<Vec<u8>>) -> Vec<u8> {
    let line = line.unwrap_or_default();
    let [name, password, uid, gid, gecos, home, shell] = std::array::from_fn(|place| field(&line, place));
    let (Some(uid), Some(gid)) = (number(uid), number(gid)) else {
        return encode(&[VERSION as u32, 0, 0, 0, 0, 0, 0, 0, 0], &[]);
    };
    let strings = [name, password, gecos, home, shell];
    let [name, password, gecos, home, shell] = strings.map(length);
    encode(&[VERSION as u32, 1, name, password, uid, gid, gecos, home, shell], &strings)
}

fn group_answer(line: Option<Vec<u8>>) -> Vec<u8> {
    let line = line.unwrap_or_default();
    let [name, password, gid] = std::array::from_fn(|place| field(&line, place));
    let Some(gid) = number(gid) else { return encode(&[VERSION as u32, 0, 0, 0, 0, 0], &[]) };
    let members: Vec<_> = members(&line).collect();
    let mut numbers = vec![VERSION as u32, 1, length(name), length(password), gid, members.len() as u32];
    numbers.extend(members.iter().map(|member| length(member)));
    encode(&numbers, &[&[name, password], &members[..]].concat())
}

fn encode(numbers: &[u32], strings: &[&[u8]]) -> Vec<u8> {
    let mut bytes: Vec<u8> = numbers.iter().flat_map(|number| number.to_ne_bytes()).collect();
    for string in strings {
        bytes.extend(*string);
        bytes.push(0);
    }
    bytes
}
