//! The host's own name and network addresses.

use std::{ffi::CStr, io, net::IpAddr};

pub fn own_addresses() -> io::Result<Vec<IpAddr>> {
    let addresses = nix::ifaddrs::getifaddrs()?.filter_map(|interface| interface.address);
    Ok(addresses
        .filter_map(|address| {
            let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
            v4.or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))
        })
        .collect())
}

pub fn host_name() -> Option<String> {
    let mut name = [0u8; 256];
    // SAFETY: the call writes no more than the length that it is given.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len()) };
    Some(CStr::from_bytes_until_nul(&name).ok()?.to_str().ok()?.into())
}
