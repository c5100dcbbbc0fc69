//! The layouts behind `shmemx_rust_entry_v1`, as they were released. Never change a number or an order here.
//!
//! A value is built with the frozen type, and read with today's: each variant must have its old number, and each
//! field its old offset and size. Types of the same size and alignment stand for pointers and nested structures.

use std::mem::{MaybeUninit, offset_of};

use oneside_runtime::extensions::{Cursors, Status, TriggeredPut};
use oneside_runtime::{AlltoallStrides, AmoOp, Cmp, Operation, Prefix, RawCounter, SignalOp, Strides};

use super::HostCall;
use super::extension::{Bytes, Delivery, Extension};
use super::request::{Failure, HeapMap, Maybe, Request};

type Words<const N: usize> = [usize; N];

fn place<T, F>(whole: &T, field: &F) -> (usize, usize) {
    (std::ptr::from_ref(field).addr() - std::ptr::from_ref(whole).addr(), size_of::<F>())
}

macro_rules! frozen_enum {
    ($(#[$attribute:meta])? $test:ident, $today:ident, $($variant:ident { $($field:ident: $kind:ty),* })*) => {
        #[test]
        $(#[$attribute])?
        fn $test() {
            #[repr(C, u32)]
            enum Frozen { $($variant { $($field: $kind),* }),* }
            assert_eq!(size_of::<Frozen>(), size_of::<$today>());
            $(
                let frozen = Frozen::$variant { $($field: Default::default()),* };
                // Ones are not null, and nothing but the variant's number is read.
                let mut today = MaybeUninit::<$today>::uninit();
                // SAFETY: it has room for one value, and both enums start with their number.
                let today = unsafe {
                    today.as_mut_ptr().write_bytes(1, 1);
                    today.as_mut_ptr().cast::<u32>().write((&raw const frozen).cast::<u32>().read());
                    &*today.as_ptr()
                };
                let Frozen::$variant { $($field),* } = &frozen else { unreachable!() };
                let was: &[(usize, usize)] = &[$(place(&frozen, $field)),*];
                let $today::$variant { $($field),* } = today else { panic!("{} has moved", stringify!($variant)) };
                assert_eq!(was, [$(place(today, $field)),*], stringify!($variant));
            )*
        }
    };
}

frozen_enum! { requests_are_as_released, Request,
    Fail { status: i32, message: Words<2> }
    Exit { status: i32 }
    Predefined { shared: bool }
    Describe { team: usize }
    Translate { team: usize, rank: usize, other: usize }
    Split { team: usize, start: isize, stride: isize, size: isize }
    Split2d { team: usize, width: isize }
    CloseTeam { team: usize }
    OpenContext { team: usize, private: bool }
    CloseContext { context: usize }
    Reserve { count: usize, size: usize, align: usize }
    Release { block: usize }
    Put { context: usize, dest: usize, source: usize, strides: Words<4>, pe: usize, nbi: bool }
    Get { context: usize, dest: usize, source: usize, strides: Words<4>, pe: usize, nbi: bool }
    PutSignal { context: usize, dest: usize, source: usize, len: usize, signal: usize, op: Words<2>, pe: usize, nbi: bool }
    Atomic { context: usize, word: usize, wide: bool, op: u8, operands: [u64; 2], fetched: usize, pe: usize, nbi: bool }
    Fence { context: usize }
    Quiet { context: usize }
    QuietPe { context: usize, pe: usize }
    Failures { context: usize, earlier: Words<2> }
    SetBatching { context: usize, on: bool }
    Wait { words: usize, count: usize, wide: bool, signed: bool, cmp: u8, value: u64, block: bool }
    Lock { word: usize, block: bool }
    Unlock { word: usize }
    Sync { team: usize, tag: u64 }
    Barrier { team: usize }
    Broadcast { team: usize, buffer: usize, len: usize, root: usize }
    Combine { team: usize, buffer: usize, count: usize, size: usize, prefix: u32, identity: u64, kernel: Words<2> }
    Collect { team: usize, source: usize, count: usize, size: usize, uniform: bool, room: Words<2> }
    Alltoall { team: usize, dest: usize, source: usize, strides: Words<2>, count: usize, size: usize }
    SetProfiling { on: bool }
    Extension { request: usize }
}

frozen_enum! { extensions_are_as_released, Extension,
    OpenEndpoint { team: usize }
    OpenCounters { context: usize, operation: u32 }
    CloseCounters { counters: usize }
    ReadCounter { counter: usize }
    ResetCounter { counter: usize }
    AwaitCounter { counter: usize, threshold: u64 }
    PutCounted { context: usize, dest: usize, source: Words<2>, counter: usize, pe: usize }
    GetCounted { context: usize, dest: usize, source: Words<2>, counter: usize, pe: usize }
    PutTriggered { context: usize, put: Words<7>, counters: usize, keep: Words<2> }
    Pinned { block: usize, cancel: bool }
    Send { context: usize, pe: usize, tag: u64, message: Words<2> }
    StartSend { context: usize, pe: usize, tag: u64, message: Words<2>, keep: Words<2> }
    Receive { context: usize, pe: Words<2>, tag: Words<2>, start: usize, len: usize, unit: usize, min_free: Words<2>, keep: Words<3> }
    Test { pending: usize }
    Await { pending: usize, status: usize }
    Cancel { pending: usize }
    ClosePending { pending: usize }
    Register { team: usize, handler: Words<3> }
    Unregister { id: u64 }
    Call { pe: usize, id: u64, payload: Words<2> }
    Reply { reply: usize, id: u64, payload: Words<2> }
    AwaitHandlers {}
    OpenMailbox { team: usize, size: usize, kind: Words<2>, cursors: usize }
    BeginRound { mailbox: usize }
    Post { mailbox: usize, pe: usize, item: Words<2>, handler: Words<2> }
    Forward { outbox: usize, pe: usize, item: Words<2> }
    FinishRound { mailbox: usize, handler: Words<2> }
    CloseMailbox { mailbox: usize }
}

frozen_enum! { failures_are_as_released, Failure,
    NoSuchPe { pe: isize, size: usize }
    HeapFull { wanted: [u64; 2], largest: usize }
    Overaligned { wanted: usize, most: usize }
    Other { text: Words<2> }
    NotSymmetric { address: usize }
    Counted { failed: u64, completed: u64, threshold: u64 }
    WrongLength { pe: usize, len: usize, size: usize }
}

/// What the size of a type does not show.
#[repr(C, u32)]
#[expect(dead_code, reason = "values are made from bytes")]
enum Reordered {
    Quiet { context: usize, pe: usize },
    Fence { context: usize, pe: usize },
}

frozen_enum! { #[should_panic = "Fence has moved"] a_reordered_variant_is_noticed, Reordered,
    Fence { context: usize, pe: usize }
    Quiet { context: usize, pe: usize }
}

frozen_enum! { #[should_panic = "failed: Quiet"] a_reordered_field_is_noticed, Reordered,
    Quiet { pe: usize, context: usize }
    Fence { context: usize, pe: usize }
}

#[test]
fn structures_are_as_released() {
    macro_rules! words {
        ($kind:ty, $len:literal: $($field:tt $word:literal),*) => {
            assert_eq!([size_of::<$kind>(), $(offset_of!($kind, $field)),*], [$len, $($word),*].map(|word| 8 * word));
        };
    }
    words!(HostCall, 17: name 0, request 2, answer 12, failed 15);
    words!(Strides, 4: dest 0, source 1, block 2, count 3);
    words!(AlltoallStrides, 2: dest 0, source 1);
    words!(TriggeredPut, 7: dest 0, source 1, len 2, pe 3, trigger 4, threshold 5, counter 6);
    words!(Status, 5: pe 0, tag 1, offset 2, len 3, lost 4);
    words!(Delivery, 4: pe 0, bytes 1, sender 3);
    words!(Bytes, 2: 0 0, 1 1);
    words!(HeapMap, 5: own 0, open_len 1, heaps 2, first 3, count 4);
    assert_eq!([size_of::<Cursors>(), size_of::<RawCounter>()], [16; 2]);
}

#[test]
fn numbers_are_as_released() {
    macro_rules! in_order {
        ($kind:ident: $($variant:ident)*) => {
            assert!([$($kind::$variant as u32),*].into_iter().zip(0..).all(|(now, was)| now == was), stringify!($kind));
        };
    }
    in_order!(AmoOp: Fetch Set Swap CompareSwap Add And Or Xor);
    in_order!(Cmp: Eq Ne Gt Ge Lt Le);
    in_order!(Prefix: All UpToOwn BeforeOwn);
    in_order!(Operation: Read Write Send Receive);
    fn first_byte<T>(value: T) -> u8 {
        // SAFETY: it is called with enums whose number is their first byte.
        unsafe { (&raw const value).cast::<u8>().read() }
    }
    assert_eq!([SignalOp::Set(0), SignalOp::Add(0)].map(first_byte), [0, 1]);
    assert_eq!([Maybe::None, Maybe::Some(0)].map(first_byte), [0, 1]);
}

/// A hosted library fills a mailbox's batches by itself, through cursors that the host has made.
#[test]
fn cursors_are_as_released() {
    let mut batch = [0u8; 4];
    let mut cursor = [batch.as_mut_ptr().expose_provenance(), batch.len()];
    // SAFETY: the released layout is the address and the number of cursors, each an address and its room.
    let cursors = unsafe {
        std::mem::transmute::<(Words<2>,), Cursors>(([cursor.as_mut_ptr().expose_provenance(), 1],))
    };
    // SAFETY: the cursor and its batch outlive the call.
    assert!(unsafe { cursors.try_push(0, &[7, 8, 9]) });
    assert_eq!((batch, cursor[1]), ([7, 8, 9, 0], 1));
}
