//! The addresses that a run is given for the names that it looks up. Each stands for one name until the run ends.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr},
};

use crate::model::Host;

/// In 198.18.0.0/15, which is set aside for benchmarks and is never routed on the internet.
const FIRST: u32 = Ipv4Addr::new(198, 18, 0, 1).to_bits();
pub const MAX_NAMES: usize = 16_384;

#[derive(Default)]
pub struct MadeUpAddresses {
    names: Vec<Host>,
    places: HashMap<Host, usize>,
}

impl MadeUpAddresses {
    /// `None` if the run has looked up too many names.
    pub fn address_of(&mut self, name: &Host) -> Option<Ipv4Addr> {
        if !self.places.contains_key(name) && self.names.len() < MAX_NAMES {
            self.places.insert(name.clone(), self.names.len());
            self.names.push(name.clone());
        }
        Some(Ipv4Addr::from_bits(FIRST + *self.places.get(name)? as u32))
    }

    pub fn name_of(&self, address: IpAddr) -> Option<Host> {
        let IpAddr::V4(address) = address.to_canonical() else { return None };
        self.names.get(address.to_bits().checked_sub(FIRST)? as usize).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_address_when_there_are_no_more() {
        let (mut table, name) = (MadeUpAddresses::default(), |number| Host::Name(format!("{number}.test")));
        let given: Vec<_> = (0..=MAX_NAMES).map(|number| table.address_of(&name(number))).collect();
        assert_eq!((given[MAX_NAMES], table.address_of(&name(7))), (None, given[7]));
        assert_eq!(table.name_of(given[7].unwrap().to_ipv6_mapped().into()), Some(name(7)));
        assert_eq!(table.name_of("198.19.255.254".parse().unwrap()), None);
        assert_eq!(table.name_of("198.18.0.0".parse().unwrap()), None);
    }
}
