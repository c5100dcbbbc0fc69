//! Cards, and the table of peers made from them.
//!
//! A card is the terms that all PEs must share, as text, and then the PE's address, each after a byte of
//! length. In basic mode its windows follow. In scalable mode nothing but an address is kept per peer.

use std::ffi::c_int;
use std::ptr;

use bytemuck::{Pod, Zeroable};
use oneside_symheap::MAX_SEGMENTS;

use super::config::{Choice, MrMode};
use super::domain::Domain;
use super::offer::Offer;
use super::sys;
use crate::{Error, Result};

/// How a peer names one segment.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Window {
    pub key: u64,
    /// The remote address of the segment's first byte.
    pub base: u64,
}

type Windows = [Window; MAX_SEGMENTS];

/// Empty until the PEs have connected.
#[derive(Default)]
pub struct Peers {
    addresses: Vec<sys::fi_addr_t>,
    /// One for each PE, or one for all.
    windows: Vec<Windows>,
    served: Vec<bool>,
}

/// This PE's card.
pub fn card(choice: &Choice, address: &[u8], windows: Windows) -> Vec<u8> {
    let atomics: &str = if choice.atomics { "nic" } else { "host" };
    let terms: String = format!("{} {} {} {atomics}", choice.provider, choice.mr_mode, choice.endpoint);
    let mut card: Vec<u8> = Vec::new();
    for field in [terms.as_bytes(), address] {
        let len: u8 = field.len().try_into().unwrap_or(u8::MAX);
        card.push(len);
        card.extend_from_slice(&field[..len.into()]);
    }
    if choice.mr_mode == MrMode::Basic {
        card.extend_from_slice(bytemuck::bytes_of(&windows));
    }
    card
}

struct Card<'a> {
    terms: &'a [u8],
    address: &'a [u8],
    windows: &'a [u8],
}

impl<'a> Card<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let field = |bytes: &'a [u8]| -> Option<(&'a [u8], &'a [u8])> {
            let (len, rest): (&u8, &[u8]) = bytes.split_first()?;
            rest.split_at_checked((*len).into())
        };
        let (terms, rest): (&[u8], &[u8]) = field(bytes)?;
        let (address, windows): (&[u8], &[u8]) = field(rest)?;
        Some(Self { terms, address, windows })
    }

    /// Reads PE `pe`'s card, and checks it against `self`, which is this PE's.
    fn check(&self, offer: &Offer, pe: usize, bytes: &'a [u8]) -> Result<Self> {
        let garbled =
            || Error::Setup(format!("PE {pe} sent a garbled address; run the same build on every PE"));
        let other: Self = Self::parse(bytes).ok_or_else(garbled)?;
        if other.terms != self.terms {
            return Err(Error::Setup(format!(
                "PE {pe} uses libfabric as \"{}\" and this PE as \"{}\"; give every PE the same libfabric, \
                 SHMEM_OFI_PROVIDER, SHMEM_OFI_MR_MODE, SHMEM_OFI_ENDPOINT and SHMEM_OFI_ATOMICS",
                other.terms.escape_ascii(),
                self.terms.escape_ascii()
            )));
        }
        let is_text: bool = offer.info.top().addr_format == sys::FI_ADDR_STR;
        if other.windows.len() != self.windows.len() || (is_text && !other.address.contains(&0)) {
            return Err(garbled());
        }
        if !is_text && other.address.len() != self.address.len() {
            return Err(Error::Setup(format!(
                "PE {pe} has an address of {} bytes and this PE one of {}; set SHMEM_OFI_DOMAIN to the same \
                 network on every PE",
                other.address.len(),
                self.address.len()
            )));
        }
        Ok(other)
    }
}

impl Peers {
    /// Enters every PE in the address vector, once all the cards have been checked. Connects to none.
    pub fn enter(domain: &Domain, mine: &[u8], windows: Windows, cards: &[Vec<u8>]) -> Result<Self> {
        let mine: Card<'_> = Card::parse(mine).expect("this PE made the card");
        let cards: Vec<Card<'_>> = cards
            .iter()
            .enumerate()
            .map(|(pe, card): (usize, &Vec<u8>)| mine.check(&domain.offer, pe, card))
            .collect::<Result<_>>()?;
        let table: *mut sys::fid_av = domain.addresses.get();
        let mut addresses: Vec<sys::fi_addr_t> = vec![0; cards.len()];
        for (pe, (card, entry)) in cards.iter().zip(&mut addresses).enumerate() {
            // Providers read an address as a structure, so it has to be aligned.
            let mut aligned: [u64; 32] = [0; 32];
            bytemuck::bytes_of_mut(&mut aligned)[..card.address.len()].copy_from_slice(card.address);
            // SAFETY: the vector is open, and `check` saw that the address has the provider's form.
            let entered: c_int = unsafe {
                call!(table, ops.insert(table, aligned.as_ptr().cast(), 1, entry, 0, ptr::null_mut()))
            };
            if entered != 1 {
                let code: c_int = if entered < 0 { entered } else { libc::EADDRNOTAVAIL };
                return Err(domain.offer.cannot(&format!("take the address of PE {pe}"))(code));
            }
        }
        let windows: Vec<Windows> = if mine.windows.is_empty() {
            vec![windows]
        } else {
            cards.iter().map(|card: &Card<'_>| bytemuck::pod_read_unaligned(card.windows)).collect()
        };
        Ok(Self { served: vec![false; addresses.len()], addresses, windows })
    }

    /// Records whether RMA on `pe` has completed lately, and gives the old value.
    pub fn set_served(&mut self, pe: usize, served: bool) -> bool {
        self.served.get_mut(pe).is_some_and(|flag| std::mem::replace(flag, served))
    }

    pub fn is_empty(&self) -> bool {
        self.addresses.is_empty()
    }

    /// The provider's name for `pe`, and the window on its `segment`.
    pub fn find(&self, pe: usize, segment: usize) -> Option<(sys::fi_addr_t, Window)> {
        let windows: &Windows = self.windows.get(pe).or(self.windows.first())?;
        Some((*self.addresses.get(pe)?, *windows.get(segment)?))
    }
}
