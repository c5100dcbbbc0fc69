//! A hash map whose entries are spread over the PEs.
//!
//! A key's hash names its owner, which keeps the entry in a table in its private memory. Only that PE touches the
//! table, under a lock, so there is no unsafe code here, and it grows without a word to the others.

mod batches;
mod part;

use std::any::type_name;
use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;

use bytemuck::{Pod, bytes_of};
use oneside_runtime::{Error, Result, hooks};

use self::batches::MapBatches;
use self::part::{ByBytes, Change};
use crate::batch::same_length;
use crate::buffered::{self, Buffered, IN_HANDLER};
use crate::caller::{AtCaller, at_caller};
use crate::op::Op;
use crate::{SymVec, World};

/// The most bytes in a key, and in a value. A batch that ends in the largest record still fits an active message.
const LARGEST: usize = 256 << 10;
/// So many of a call's keys await their answers at a time.
const KEYS_AT_ONCE: usize = 1 << 18;

/// A hash map with a part on every PE, which any PE and thread can read and change. See [`World::hash_map`].
///
/// Keys are equal if their bytes are. Each operation is atomic, and a thread's operations on a key take effect in
/// the order given. All are local: the owner's program takes no part. Those that give nothing wait in batches, and are
/// complete after the next fence, quiet or barrier. Those that give something cost a round trip for each call, so
/// give them many keys at once.
///
/// Dropping it is local. Its memory is freed by a later allocation, once every PE has dropped it.
///
/// ```
/// # oneside::run(|world| -> oneside::Result<()> {
/// let counts = world.hash_map::<[u8; 3], usize>()?;
/// for word in [b"the", b"cat", b"the"] {
///     counts.update(*word, 1, oneside::op::Sum)?;
/// }
/// world.barrier();
/// assert_eq!(counts.get_many(&[*b"the", *b"dog"])?, [Some(2 * world.npes()), None]);
/// assert_eq!(world.reduce(counts.iter_local().count(), oneside::op::Sum), 2);
/// # Ok(()) });
/// ```
pub struct DistHashMap<'world, K, V> {
    batches: Arc<MapBatches<K, V>>,
    npes: usize,
    /// It tells the world when every PE has dropped the map.
    _vector: SymVec<'world, u8>,
}

impl World {
    /// An empty hash map, for keys and values of up to 256 KiB each. Collective, and a barrier.
    #[track_caller]
    pub fn hash_map<K: Pod + Send, V: Pod + Send>(&self) -> Result<DistHashMap<'_, K, V>> {
        let _about = hooks::about(|| format!("entries of {}", type_name::<(K, V)>()));
        let vector = self.alloc_for("hash_map", 1).at_caller()?;
        let batches = Arc::new(MapBatches::new(self));
        self.agree("hash_map", (batches.handlers(), type_name::<(K, V)>(), size_of::<K>(), size_of::<V>()));
        buffered::open(vector.number, batches.clone());
        let size = size_of::<K>().max(size_of::<V>());
        if size > LARGEST {
            let way_out = format!("give at most {LARGEST} bytes, or keep an index into a vector");
            return Err(Error::bad_argument("the size of a key or a value", size, way_out)).at_caller();
        }
        Ok(DistHashMap { batches, npes: self.npes(), _vector: vector })
    }
}

#[inline(always)]
fn check_thread() -> Result<()> {
    if IN_HANDLER.get() {
        return Err(Error::bad_argument("the caller", "a handler", "use a map only outside handlers"));
    }
    Ok(())
}

impl<K: Pod + Send, V: Pod + Send> DistHashMap<'_, K, V> {
    /// The PE that keeps `key`. It is the same for all maps of a job. Local.
    #[inline]
    pub fn owner(&self, key: &K) -> usize {
        let hash = foldhash::quality::FixedState::default().hash_one(ByBytes(*key));
        ((u128::from(hash) * self.npes as u128) >> u64::BITS) as usize
    }

    #[inline(always)]
    fn post(&self, call: &'static str, changes: impl IntoIterator<Item = (K, Change<V>)>) -> Result<()> {
        check_thread()?;
        self.batches.post(call, |writer| {
            for (key, change) in changes {
                writer.push(self.owner(&key), 0, |records| change.encode(&key, records));
            }
        });
        Ok(())
    }

    /// The old value of each key, to which `change` is done. That is given the key's position.
    fn fetch(
        &self,
        call: &'static str,
        keys: &[K],
        change: impl Fn(usize) -> Change<V>,
    ) -> Result<Vec<Option<V>>> {
        check_thread()?;
        let mut old = Vec::with_capacity(keys.len());
        for keys in keys.chunks(KEYS_AT_ONCE) {
            let owners: Vec<_> = keys.iter().map(|key| self.owner(key)).collect();
            let write = |writer: &mut batches::BatchWriter<'_, K, V>| {
                for ((key, &owner), nth) in keys.iter().zip(&owners).zip(old.len()..) {
                    writer.push(owner, 1 + size_of::<V>(), |records| change(nth).encode(key, records));
                }
            };
            let answers = hooks::during(|| call, || self.batches.fetch(call, write));
            let mut unread: foldhash::HashMap<_, _> =
                answers.iter().map(|(pe, bytes)| (pe, &bytes[..])).collect();
            old.extend(
                owners.iter().map(|pe| part::take_answer(unread.get_mut(pe).expect("it has answered"))),
            );
        }
        Ok(old)
    }

    /// Sets the value of `key`. Local: complete after the next fence, quiet or barrier.
    #[inline]
    #[track_caller]
    pub fn insert(&self, key: K, value: V) -> Result<()> {
        self.post("insert", [(key, Change::Insert(value))]).at_caller()
    }

    /// [`DistHashMap::insert`] for each key, with its own of `values`.
    #[track_caller]
    pub fn insert_many(&self, keys: &[K], values: &[V]) -> Result<()> {
        same_length(keys.len(), values.len()).at_caller()?;
        let changes = keys.iter().zip(values).map(|(&key, &value)| (key, Change::Insert(value)));
        self.post("insert_many", changes).at_caller()
    }

    /// Sets the value of `key` to what `op` makes of its old value and `value`, or to `value` if it has none. Local:
    /// complete after the next fence, quiet or barrier.
    ///
    /// The owner applies an operator of [`op`](crate::op). A closure runs here, between two round trips, and again
    /// if another PE has changed the entry meanwhile.
    #[inline]
    #[track_caller]
    pub fn update(&self, key: K, value: V, op: impl Op<V>) -> Result<()> {
        match op.builtin() {
            Some(builtin) => self.post("update", [(key, Change::Update(builtin, value))]),
            None => self.update_here("update", &[key], &[value], &op),
        }
        .at_caller()
    }

    /// [`DistHashMap::update`] for each key, with its own of `values`. Keys may repeat.
    #[track_caller]
    pub fn update_many(&self, keys: &[K], values: &[V], op: impl Op<V>) -> Result<()> {
        const CALL: &str = "update_many";
        at_caller(|| {
            same_length(keys.len(), values.len())?;
            let Some(builtin) = op.builtin() else {
                let mut chunks = keys.chunks(KEYS_AT_ONCE).zip(values.chunks(KEYS_AT_ONCE));
                return chunks.try_for_each(|(keys, values)| self.update_here(CALL, keys, values, &op));
            };
            self.post(
                CALL,
                keys.iter().zip(values).map(|(&key, &value)| (key, Change::Update(builtin, value))),
            )
        })
    }

    /// Updates by compare-and-swap. The first try takes each key to be new.
    fn update_here(&self, call: &'static str, keys: &[K], values: &[V], op: &impl Op<V>) -> Result<()> {
        let mut order: Vec<_> = (0..keys.len()).collect();
        order.sort_by_key(|&nth| bytes_of(&keys[nth]));
        // For each key: the positions of its values, and what its entry is thought to hold.
        let mut left: Vec<(&[usize], Option<V>)> =
            order.chunk_by(|&a, &b| ByBytes(keys[a]) == ByBytes(keys[b])).map(|same| (same, None)).collect();
        while !left.is_empty() {
            let change = |&(positions, old): &(&[usize], Option<V>)| {
                let terms = old.into_iter().chain(positions.iter().map(|&nth| values[nth]));
                let new = terms.reduce(|a, b| op.combine(a, b)).expect("each key has a value");
                old.map_or(Change::GetOrInsert(new), |old| Change::ReplaceIf(old, new))
            };
            // The operator runs before any lock is taken.
            let changes: Vec<_> = left.iter().map(change).collect();
            let tried: Vec<_> = left.iter().map(|(positions, _)| keys[positions[0]]).collect();
            let mut seen = self.fetch(call, &tried, |nth| changes[nth])?.into_iter();
            left.retain_mut(|(_, old)| {
                let expected = std::mem::replace(old, seen.next().expect("each is answered"));
                expected.map(ByBytes) != old.map(ByBytes)
            });
        }
        Ok(())
    }

    /// The value of `key`. Local, and complete on return.
    #[track_caller]
    pub fn get(&self, key: &K) -> Result<Option<V>> {
        Ok(self.fetch("get", &[*key], |_| Change::Get).at_caller()?[0])
    }

    /// The value of each key, in their order. Local, and complete on return.
    #[track_caller]
    pub fn get_many(&self, keys: &[K]) -> Result<Vec<Option<V>>> {
        self.fetch("get_many", keys, |_| Change::Get).at_caller()
    }

    /// Whether `key` has a value. Local, and complete on return.
    #[track_caller]
    pub fn contains_key(&self, key: &K) -> Result<bool> {
        Ok(self.get(key)?.is_some())
    }

    /// Inserts `value` unless `key` has one, and gives that old value. Of the PEs that try at once, one gets `None`.
    /// Local, and complete on return.
    #[track_caller]
    pub fn insert_new(&self, key: K, value: V) -> Result<Option<V>> {
        Ok(self.insert_new_many(&[key], &[value])?[0])
    }

    /// [`DistHashMap::insert_new`] for each key, with its own of `values`.
    #[track_caller]
    pub fn insert_new_many(&self, keys: &[K], values: &[V]) -> Result<Vec<Option<V>>> {
        same_length(keys.len(), values.len()).at_caller()?;
        self.fetch("insert_new", keys, |nth| Change::GetOrInsert(values[nth])).at_caller()
    }

    /// Removes `key`, and gives the value that it had. Local, and complete on return.
    #[track_caller]
    pub fn remove(&self, key: &K) -> Result<Option<V>> {
        Ok(self.fetch("remove", &[*key], |_| Change::Remove).at_caller()?[0])
    }

    /// [`DistHashMap::remove`] for each key, in their order.
    #[track_caller]
    pub fn remove_many(&self, keys: &[K]) -> Result<Vec<Option<V>>> {
        self.fetch("remove_many", keys, |_| Change::Remove).at_caller()
    }

    /// The number of entries on all PEs, each of which it asks. Local, and complete on return. Where every PE wants
    /// it, a reduction of [`DistHashMap::local_len`] is cheaper.
    #[track_caller]
    pub fn len(&self) -> Result<usize> {
        check_thread().at_caller()?;
        let answers = self.batches.fetch("len", |writer| {
            (0..self.npes).for_each(|pe| writer.push(pe, 8, |records| records.extend(part::COUNT_RECORD)));
        });
        Ok(answers.values().map(|answer| part::take::<usize>(&mut &answer[..])).sum())
    }

    /// Whether no PE has an entry. Local, and complete on return.
    #[track_caller]
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.len()? == 0)
    }

    /// This PE's entries, after its own operations on them.
    fn entries(&self) -> parking_lot::MutexGuard<'_, part::Entries<K, V>> {
        if !IN_HANDLER.get() {
            self.batches.post("iter_local", |writer| writer.send(crate::pe()));
        }
        self.batches.served.entries.lock()
    }

    /// The number of entries on this PE. Local.
    pub fn local_len(&self) -> usize {
        self.entries().len()
    }

    /// A copy of this PE's entries as they are now, in no order. The map may be used while it is read. Local.
    pub fn iter_local(&self) -> std::vec::IntoIter<(K, V)> {
        Vec::from_iter(self.entries().iter().map(|(key, &value)| (key.0, value))).into_iter()
    }

    /// Removes this PE's entries, and gives them in no order. Local.
    pub fn drain_local(&self) -> impl ExactSizeIterator<Item = (K, V)> + use<K, V> {
        std::mem::take(&mut *self.entries()).into_iter().map(|(key, value)| (key.0, value))
    }

    /// Makes room for `more` entries on this PE, which spares its table from growing by steps. Local.
    pub fn reserve_local(&self, more: usize) {
        self.entries().reserve(more);
    }
}

impl<K, V> fmt::Debug for DistHashMap<'_, K, V> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("DistHashMap").finish_non_exhaustive()
    }
}
