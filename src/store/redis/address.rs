//! Where a Redis server listens.

use std::{fmt, net::Ipv6Addr};

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// Reads `host`, `host:port`, `::1` or `[::1]:port`.
    pub fn parse(text: &str, default_port: u16) -> Option<Self> {
        let is_ipv6 = |host: &str| host.parse::<Ipv6Addr>().is_ok();
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !is_ipv6(text) && !text.ends_with(']') => {
                (host, port.parse().ok()?)
            }
            _ => (text, default_port),
        };
        let host = host.trim_start_matches('[').trim_end_matches(']');
        let is_name = !host.is_empty()
            && host.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_'));
        (is_name || is_ipv6(host)).then(|| Self { host: host.to_owned(), port })
    }

    /// An address that the server at `self` gave. Without a host, it means that server's own.
    pub fn peer(&self, host: &str, port: u16) -> Self {
        let host = if matches!(host, "" | "?") { &self.host } else { host };
        Self { host: host.to_owned(), port }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_write_them() {
        let read = |text| Address::parse(text, 6379).map(|address| address.to_string());
        assert_eq!(read("redis-master.prod").unwrap(), "redis-master.prod:6379");
        assert_eq!(read("10.0.0.1:7000").unwrap(), "10.0.0.1:7000");
        assert_eq!(read("::1").unwrap(), "[::1]:6379");
        assert_eq!(read("[::1]").unwrap(), "[::1]:6379");
        assert_eq!(read("[::1]:7000").unwrap(), "[::1]:7000");
        for bad in ["redis://host:6379", "user:secret@host", "host:", ":6379", "host:99999", "a b"]
        {
            assert_eq!(read(bad), None, "{bad}");
        }
    }
}
