//! Hosts and the patterns that match them. A name is normalised here, once; everything else compares,
//! resolves and dials that one value.

use std::{fmt, net::IpAddr, str::FromStr};

use ipnet::IpNet;

use super::string_serde;

const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

/// A name in lower-case ASCII without a trailing dot, or an address in its canonical form.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Host {
    Name(String),
    Address(IpAddr),
}

#[derive(Debug, thiserror::Error)]
pub enum HostError {
    #[error("{typed:?} is a URL, but this setting takes a host; write {host:?}")]
    Url { typed: String, host: String },
    #[error("{typed:?} is not a host; to match its subdomains, write \"*{typed}\"")]
    LeadingDot { typed: String },
    #[error("{0:?} has a bad port; a port is a number from 1 to 65535")]
    Port(String),
    #[error("{0:?} matches many hosts, but this setting takes a single host")]
    Many(String),
    #[error(
        "{0:?} is not a host; write one such as \"example.com\", \"*.example.com:443\" or \"10.0.0.0/8\""
    )]
    Malformed(String),
    #[error("{0:?} is too long for a host, which has up to {MAX_NAME} bytes, and {MAX_LABEL} between dots")]
    TooLong(String),
}

impl Host {
    pub(crate) fn is_localhost(&self) -> bool {
        matches!(self, Self::Name(name) if name == "localhost")
    }

    /// Whether a connection to this host stays on the machine.
    pub(crate) fn is_loopback(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost" || name.ends_with(".localhost"),
            Self::Address(address) => address.is_loopback() || address.is_unspecified(),
        }
    }
}

impl FromStr for Host {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        let malformed = || url_advice(text).unwrap_or_else(|| HostError::Malformed(text.into()));
        if let Ok(address) = text.parse::<IpAddr>() {
            return Ok(Self::Address(address.to_canonical()));
        }
        let too_long = || url_advice(text).unwrap_or_else(|| HostError::TooLong(text.into()));
        if text.len() > 4 * MAX_NAME {
            return Err(too_long());
        }
        if text.contains('%') {
            return Err(malformed());
        }
        // The URL standard's parser folds case and Unicode, and reads 0x7f.1 as the address that it is.
        match url::Host::parse(text).map_err(|_| malformed())? {
            url::Host::Ipv4(address) => Ok(Self::Address(address.into())),
            url::Host::Ipv6(address) => Ok(Self::Address(address.to_canonical())),
            url::Host::Domain(name) => {
                let name = name.strip_suffix('.').unwrap_or(&name);
                if name.len() > MAX_NAME || name.split('.').any(|label| label.len() > MAX_LABEL) {
                    return Err(too_long());
                }
                let sound = |label: &str| {
                    !label.is_empty()
                        && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_')
                };
                if name.split('.').all(sound) { Ok(Self::Name(name.into())) } else { Err(malformed()) }
            }
        }
    }
}

/// If `text` is a pasted URL, the error that shows its host.
fn url_advice(text: &str) -> Option<HostError> {
    let url = match text {
        _ if text.contains("://") => url::Url::parse(text).ok()?,
        // git@example.com:team/repo
        _ if text.contains('@') => url::Url::parse(&format!("ssh://{}", text.replacen(':', "/", 1))).ok()?,
        _ if text.contains('/') => url::Url::parse(&format!("none://{text}")).ok()?,
        _ => return None,
    };
    let host = url.host_str().filter(|host| !host.is_empty())?.to_lowercase();
    let host = url.port().map_or(host.clone(), |port| format!("{host}:{port}"));
    Some(HostError::Url { typed: text.into(), host })
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
            Self::Address(address) => address.fmt(f),
        }
    }
}

string_serde!(Host);

/// Where a run wants to connect.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub host: Host,
    pub port: u16,
}

/// `HOST` or `HOST:PORT`. Without a port, that of HTTPS.
impl FromStr for Target {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        match text.parse()? {
            HostPattern { hosts: Hosts::One(host), port } => Ok(Self { host, port: port.unwrap_or(443) }),
            _ => Err(HostError::Many(text.into())),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

string_serde!(Target);

/// One entry of `network.allow` or `network.deny`. Without a port it matches every port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPattern {
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Hosts {
    Any,
    One(Host),
    /// Every name that ends with this suffix, which starts with a dot.
    Below(String),
    Range(IpNet),
}

impl HostPattern {
    pub fn matches(&self, host: &Host, port: u16) -> bool {
        self.port.is_none_or(|only| only == port) && self.matches_host(host)
    }

    /// `None` for every port.
    pub(crate) fn port(&self) -> Option<u16> {
        self.port
    }

    pub(crate) fn matches_host(&self, host: &Host) -> bool {
        match (&self.hosts, host) {
            (Hosts::Any, _) => true,
            (Hosts::One(one), _) => one == host,
            (Hosts::Below(suffix), Host::Name(name)) => name.ends_with(suffix),
            (Hosts::Range(range), Host::Address(address)) => range.contains(address),
            _ => false,
        }
    }

    /// Whether the pattern spells out its hosts, with no `*`.
    pub(crate) fn is_literal(&self) -> bool {
        matches!(self.hosts, Hosts::One(_) | Hosts::Range(_))
    }

    /// Of two patterns that match one host, the greater matches fewer others.
    pub(crate) fn specificity(&self) -> (usize, bool) {
        let hosts = match &self.hosts {
            Hosts::Any => 0,
            Hosts::Below(suffix) => suffix.len(),
            Hosts::Range(range) => usize::from(range.prefix_len()) + 1,
            Hosts::One(_) => usize::MAX,
        };
        (hosts, self.port.is_some())
    }

    /// Whether allowing `other` beside this pattern would allow nothing more.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        let hosts = match (&self.hosts, &other.hosts) {
            (own, theirs) if own == theirs => true,
            // Spelling out an address or localhost opens local addresses, which `*` does not.
            (Hosts::Any, Hosts::One(host)) => matches!(host, Host::Name(_)) && !host.is_localhost(),
            (Hosts::Any, Hosts::Below(_)) => true,
            (_, Hosts::One(host)) => self.matches_host(host),
            (Hosts::Below(own), Hosts::Below(theirs)) => theirs.ends_with(own),
            (Hosts::Range(own), Hosts::Range(theirs)) => own.contains(theirs),
            _ => false,
        };
        hosts && (self.port.is_none() || self.port == other.port)
    }
}

impl FromStr for HostPattern {
    type Err = HostError;

    fn from_str(typed: &str) -> Result<Self, HostError> {
        let text = typed.trim();
        let (hosts, port) = match text.rsplit_once(':') {
            // A bare IPv6 address is full of colons, and takes a port only inside brackets.
            Some((hosts, port)) if !hosts.contains(':') || hosts.ends_with(']') => (hosts, Some(port)),
            _ => (text, None),
        };
        let malformed = || url_advice(text).unwrap_or_else(|| HostError::Malformed(text.into()));
        let unfit = |error| if matches!(error, HostError::TooLong(_)) { error } else { malformed() };
        let hosts = if hosts == "*" {
            Hosts::Any
        } else if let Ok(range) = hosts.trim_matches(['[', ']']).parse::<IpNet>() {
            Hosts::Range(canonical(range.trunc()))
        } else if let Some(parent) = hosts.strip_prefix("*.") {
            match parent.parse() {
                Ok(Host::Name(parent)) => Hosts::Below(format!(".{parent}")),
                Ok(Host::Address(_)) => return Err(malformed()),
                Err(error) => return Err(unfit(error)),
            }
        } else if hosts.len() > 1 && hosts.starts_with('.') && !hosts.contains('/') {
            return Err(HostError::LeadingDot { typed: text.into() });
        } else {
            Hosts::One(hosts.parse().map_err(unfit)?)
        };
        let port = match port.map(str::parse) {
            None => None,
            Some(Ok(port @ 1..)) => Some(port),
            Some(_) => return Err(url_advice(text).unwrap_or(HostError::Port(text.into()))),
        };
        Ok(Self { hosts, port })
    }
}

/// An IPv4 address written as IPv6 is matched as IPv4, so a range of them must be one too.
fn canonical(range: IpNet) -> IpNet {
    match (range.addr().to_canonical(), range.prefix_len().checked_sub(96)) {
        (address @ IpAddr::V4(_), Some(prefix)) => IpNet::new(address, prefix).unwrap_or(range),
        _ => range,
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.hosts {
            Hosts::Any => f.write_str("*"),
            Hosts::One(host) => host.fmt(f),
            Hosts::Below(suffix) => write!(f, "*{suffix}"),
            Hosts::Range(IpNet::V6(range)) => write!(f, "[{range}]"),
            Hosts::Range(range) => range.fmt(f),
        }?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

string_serde!(HostPattern);

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> HostPattern {
        text.parse().unwrap()
    }

    #[test]
    fn every_spelling_of_a_host_is_one_value() {
        let cases = [
            ("Example.COM.", "example.com"),
            ("bücher.test", "xn--bcher-kva.test"),
            ("2130706433", "127.0.0.1"),
            ("0x7f.1", "127.0.0.1"),
            ("0177.0.0.1", "127.0.0.1"),
            ("127.0.0.1.", "127.0.0.1"),
            ("[::ffff:127.0.0.1]", "127.0.0.1"),
            ("0:0:0:0:0:0:0:1", "[::1]"),
        ];
        for (typed, normal) in cases {
            assert_eq!(typed.parse::<Host>().unwrap().to_string(), normal);
        }
        for text in
            ["", ".", "a..b", "a.test..", "a\0.test", "a\n.test", "a b", "a%2etest", "a,b", "1.2.3.4.5", "*"]
        {
            assert!(text.parse::<Host>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn patterns_match_whole_labels_and_ports() {
        let cases = [
            ("a.test", "a.test", 22, true),
            ("a.test", "b.a.test", 443, false),
            ("a.test", "xa.test", 443, false),
            ("a.test", "a.test.evil.test", 443, false),
            ("A.test:443", "a.test", 80, false),
            ("*.a.test", "c.b.a.test", 443, true),
            ("*.a.test", "a.test", 443, false),
            ("*.a.test", "evila.test", 443, false),
            ("10.0.0.0/8:5432", "10.9.8.7", 5432, true),
            ("10.0.0.0/8", "11.0.0.1", 5432, false),
            ("[fd00::/8]:53", "fd00::1", 53, true),
            ("::1", "[::1]", 80, true),
            ("*:443", "b.test", 443, true),
        ];
        for (text, host, port, expected) in cases {
            assert_eq!(pattern(text).matches(&host.parse().unwrap(), port), expected, "{text} {host}:{port}");
            assert_eq!(pattern(&pattern(text).to_string()), pattern(text));
        }
    }

    #[test]
    fn a_range_of_ipv4_addresses_written_as_ipv6_matches_them() {
        assert_eq!(pattern("[::ffff:10.0.0.0/104]:22"), pattern("10.0.0.0/8:22"));
        assert!(pattern("::ffff:0:0/96").matches(&"[::ffff:10.1.2.3]".parse().unwrap(), 443));
    }

    #[test]
    fn a_mistake_is_shown_its_right_spelling() {
        let cases = [
            ("https://API.example.com/v1?x=1", "write \"api.example.com\""),
            ("http://localhost:8080/", "write \"localhost:8080\""),
            ("https://*.example.com", "write \"*.example.com\""),
            ("example.com/path", "write \"example.com\""),
            ("example.com:8443/path", "write \"example.com:8443\""),
            ("git@example.com:team/repo.git", "write \"example.com\""),
            (".example.com", "write \"*.example.com\""),
            ("example.com:0", "1 to 65535"),
            ("example.com:https", "1 to 65535"),
            ("api.*.com", "is not a host"),
        ];
        for (text, advice) in cases {
            let error = text.parse::<HostPattern>().unwrap_err().to_string();
            assert!(error.contains(advice), "{text}: {error}");
        }
    }

    #[test]
    fn covering_never_opens_more() {
        for (wide, narrow) in [("*.a.test", "b.a.test:1"), ("*", "*.a.test"), ("10.0.0.0/8", "10.1.0.0/16")] {
            assert!(pattern(wide).covers(&pattern(narrow)) && !pattern(narrow).covers(&pattern(wide)));
        }
        for (one, other) in [("*", "127.0.0.1"), ("*", "localhost"), ("a.test:443", "a.test")] {
            assert!(!pattern(one).covers(&pattern(other)), "{one} {other}");
        }
    }
}
