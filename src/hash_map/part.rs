//! One PE's entries, and the records in which operations come to them. There is no I/O here.
//!
//! A record is a byte for its kind, a key, and up to two values. Those that fetch are answered, in order, with a
//! byte that says whether the key was there, and then its old value if it was.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{Hash, Hasher};

use bytemuck::{Pod, bytes_of};

use crate::builtin::Builtin;

const INSERT: u8 = 128;
const GET: u8 = 129;
const REMOVE: u8 = 130;
const GET_OR_INSERT: u8 = 131;
const REPLACE_IF: u8 = 132;
const COUNT: u8 = 133;

/// What is done to a key.
#[derive(Clone, Copy)]
pub(super) enum Change<V> {
    Insert(V),
    /// Combines the value into the entry, or else inserts it.
    Update(Builtin, V),

    Get,
    Remove,
    GetOrInsert(V),
    /// Sets it to the second value, if it has the bytes of the first.
    ReplaceIf(V, V),
}

impl<V: Pod> Change<V> {
    #[inline(always)]
    pub fn encode<K: Pod>(&self, key: &K, records: &mut Vec<u8>) {
        let (kind, first, second) = match self {
            Self::Insert(value) => (INSERT, Some(value), None),
            Self::Update(builtin, value) => (builtin.0, Some(value), None),

            Self::Get => (GET, None, None),
            Self::Remove => (REMOVE, None, None),
            Self::GetOrInsert(value) => (GET_OR_INSERT, Some(value), None),
            Self::ReplaceIf(expected, new) => (REPLACE_IF, Some(expected), Some(new)),
        };
        records.push(kind);
        records.extend_from_slice(bytes_of(key));
        first.into_iter().chain(second).for_each(|value| records.extend_from_slice(bytes_of(value)));
    }
}

/// The record that is answered with the number of entries, as a `usize`. It has no key.
pub(super) const COUNT_RECORD: [u8; 1] = [COUNT];

#[inline(always)]
pub(super) fn take<T: Pod>(bytes: &mut &[u8]) -> T {
    bytemuck::pod_read_unaligned(bytes.split_off(..size_of::<T>()).expect("the PEs have agreed on the types"))
}

#[inline(always)]
pub(super) fn take_answer<V: Pod>(answers: &mut &[u8]) -> Option<V> {
    (take::<u8>(answers) == 1).then(|| take(answers))
}

/// A key that is hashed and compared as its bytes.
#[derive(Clone, Copy)]
pub(super) struct ByBytes<K>(pub K);

impl<K: Pod> Hash for ByBytes<K> {
    #[inline(always)]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write(bytes_of(&self.0));
    }
}

impl<K: Pod> PartialEq for ByBytes<K> {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        bytes_of(&self.0) == bytes_of(&other.0)
    }
}

impl<K: Pod> Eq for ByBytes<K> {}

pub(super) type Entries<K, V> = HashMap<ByBytes<K>, V, foldhash::fast::RandomState>;

/// Carries out `records` in order, and appends their answers.
pub(super) fn carry_out<K: Pod, V: Pod>(
    entries: &mut Entries<K, V>,
    mut records: &[u8],
    answers: &mut Vec<u8>,
) {
    let records = &mut records;
    while let Some(&kind) = records.split_off_first() {
        if kind == COUNT {
            answers.extend_from_slice(&entries.len().to_ne_bytes());
            continue;
        }
        let key = ByBytes(take(records));
        let old = match kind {
            GET => entries.get(&key).copied(),
            REMOVE => entries.remove(&key),
            GET_OR_INSERT => {
                let value = take(records);
                let old = entries.get(&key).copied();
                old.or_else(|| entries.insert(key, value))
            }
            REPLACE_IF => {
                let [expected, new] = take::<[V; 2]>(records);
                let replace = |value: &mut V| match bytes_of(value) == bytes_of(&expected) {
                    true => std::mem::replace(value, new),
                    false => *value,
                };
                entries.get_mut(&key).map(replace)
            }
            INSERT => {
                entries.insert(key, take(records));
                continue;
            }

            builtin => {
                let value = take(records);
                match entries.entry(key) {
                    Entry::Vacant(entry) => _ = entry.insert(value),
                    Entry::Occupied(mut entry) => {
                        Builtin(builtin).apply(bytemuck::bytes_of_mut(entry.get_mut()), bytes_of(&value));
                    }
                }
                continue;
            }
        };
        answers.push(old.is_some().into());
        old.inspect(|old| answers.extend_from_slice(bytes_of(old)));
    }
}
