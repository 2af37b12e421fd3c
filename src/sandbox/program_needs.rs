//! What a program needs in order to start: its interpreter, and the directories that it takes libraries from. An agent
//! may have written the file, so every read is bounded.

use std::{
    fs::File,
    os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

const MAX_TEXT: usize = 4096;
const MAX_ENTRIES: usize = 256;
/// 64 bits and little-endian, as on every host that pinfold supports.
const ELF: &[u8] = b"\x7fELF\x02\x01";
const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const PT_INTERP: u32 = 3;
const DT_STRTAB: u64 = 5;
const DT_RPATH: u64 = 15;
const DT_RUNPATH: u64 = 29;

struct Segment {
    kind: u32,
    offset: u64,
    address: u64,
    size: u64,
}

/// A script's interpreter, or a binary's loader.
pub fn interpreter(program: &Path) -> Option<PathBuf> {
    let file = open(program)?;
    if let Some(line) = text_at(&file, 0)?.strip_prefix("#!") {
        return line.split_whitespace().next().map(PathBuf::from);
    }
    let segment = segments(&file)?.into_iter().find(|segment| segment.kind == PT_INTERP)?;
    text_at(&file, segment.offset).map(PathBuf::from)
}

/// A binary's own search path.
pub fn library_directories(program: &Path) -> Option<Vec<PathBuf>> {
    let file = open(program)?;
    let segments = segments(&file)?;
    let dynamic = segments.iter().find(|segment| segment.kind == PT_DYNAMIC)?;
    let value = |wanted: u64| {
        let places =
            (0..dynamic.size / 16).take(MAX_ENTRIES).map_while(|n| dynamic.offset.checked_add(n * 16));
        let found = places.into_iter().find(|at| number(&file, *at) == Some(wanted))?;
        number(&file, found.checked_add(8)?)
    };
    let address = value(DT_STRTAB)?.checked_add(value(DT_RUNPATH).or_else(|| value(DT_RPATH))?)?;
    let holds_it =
        |it: &&Segment| it.kind == PT_LOAD && address.checked_sub(it.address).is_some_and(|at| at < it.size);
    let segment = segments.iter().find(holds_it)?;
    let list = text_at(&file, segment.offset.checked_add(address - segment.address)?)?;
    let origin = program.canonicalize().ok()?.parent()?.to_string_lossy().into_owned();
    Some(
        list.split(':')
            .map(|it| it.replace("${ORIGIN}", "$ORIGIN").replace("$ORIGIN", &origin).into())
            .collect(),
    )
}

fn open(program: &Path) -> Option<File> {
    let found = program.metadata().ok()?;
    if !found.is_file() || found.permissions().mode() & 0o111 == 0 {
        return None;
    }
    File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(program).ok()
}

fn segments(file: &File) -> Option<Vec<Segment>> {
    if !number(file, 0)?.to_le_bytes().starts_with(ELF) {
        return None;
    }
    let (table, count) = (number(file, 32)?, number(file, 56)? & 0xffff);
    let segment = |n: u64| {
        let field = |at: u64| number(file, table.checked_add(n * 56 + at)?);
        Some(Segment { kind: field(0)? as u32, offset: field(8)?, address: field(16)?, size: field(32)? })
    };
    (0..count).take(MAX_ENTRIES).map(segment).collect()
}

fn number(file: &File, at: u64) -> Option<u64> {
    let mut bytes = [0; 8];
    file.read_exact_at(&mut bytes, at).ok()?;
    Some(u64::from_le_bytes(bytes))
}

/// Up to the end of the line or string.
fn text_at(file: &File, at: u64) -> Option<String> {
    let mut bytes = [0; MAX_TEXT];
    let length = file.read_at(&mut bytes, at).ok()?;
    let text = bytes[..length].split(|byte| b"\0\n".contains(byte)).next()?;
    Some(String::from_utf8_lossy(text).into())
}
