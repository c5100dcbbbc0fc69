//! Carries out the steps of a schedule, as messages.
//!
//! A message ends with the collective's tag and a byte that says whether it holds the data or, for a large
//! range of symmetric memory, only the place from which the receiver reads it.

use std::ops::Range;

use oneside_symheap::Place;
use oneside_transports::{Mode, Remote, Shape, copy};

use super::{Far, aligned};
use crate::collective::Operator;
use crate::collective::schedule::{self, Step};
use crate::error::{ErrorKind, Result};
use crate::raw::Team;

/// From this size, symmetric memory is read in place rather than copied into packets.
pub const RENDEZVOUS: usize = 256 << 10;
static_assertions::const_assert!(RENDEZVOUS >= schedule::LARGE);
const DATA: u8 = 0;
const PLACE: u8 = 1;

/// What a schedule runs on.
pub(super) struct ScheduleBuffer {
    pub start: *mut u8,
    /// Where a large reduction's own elements are, if not yet there. They are not copied: they are sent from
    /// here until the first combination, after which the schedule reads only what it has written.
    pub input: Option<*const u8>,
}

impl From<*mut u8> for ScheduleBuffer {
    fn from(start: *mut u8) -> Self {
        Self { start, input: None }
    }
}

impl Far {
    /// Sends the `len` bytes at `from`. They may be lent until [`Far::reclaim`].
    pub(super) unsafe fn send(
        &mut self,
        team: &Team,
        rank: usize,
        tag: u64,
        from: *const u8,
        len: usize,
    ) -> Result<()> {
        let may_lend = len >= RENDEZVOUS && from as usize != self.reused;
        let (pe, tag) = (team.members.pe(rank), tag.to_le_bytes());
        if let Some(Place { segment, offset }) =
            team.job.segments.locate(from as usize, len).filter(|_| may_lend)
        {
            self.borrowers.push(pe);
            return team.job.send(
                pe,
                team.id,
                &[bytemuck::bytes_of(&[segment, offset, len]), &tag, &[PLACE]],
            );
        }
        // SAFETY: the caller of the collective vouched that the bytes are readable, and left alone.
        let data = if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(from, len) } };
        team.job.send(pe, team.id, &[data, &tag, &[DATA]])
    }

    /// Receives `len` bytes into `to`.
    pub(super) unsafe fn receive(
        &mut self,
        team: &Team,
        rank: usize,
        tag: u64,
        to: *mut u8,
        len: usize,
    ) -> Result<()> {
        let pe = team.members.pe(rank);
        let message = team.job.receive(pe, team.id);
        let mismatch = || ErrorKind::Mismatch { other: pe };
        let (&form, rest) = message.split_last().ok_or_else(mismatch)?;
        let body = rest.strip_suffix(&tag.to_le_bytes()).ok_or_else(mismatch)?;
        if form == DATA && body.len() == len {
            // SAFETY: the caller of the collective vouched that `to` is writable.
            unsafe { copy::bytes(to, body.as_ptr(), len) };
            return Ok(());
        }
        let [segment, offset, sent]: [usize; 3] =
            bytemuck::try_pod_read_unaligned(body).map_err(|_| mismatch())?;
        let place = Place { segment, offset };
        team.job
            .segments
            .address(place, len)
            .filter(|_| form == PLACE && sent == len)
            .ok_or_else(mismatch)?;
        if self.ops.is_none() {
            self.ops = Some(team.job.open_ops(false)?);
        }
        let ops = self.ops.as_deref().expect("opened above");
        // SAFETY: the place was just checked, and the caller of the collective vouched for `to`.
        unsafe { ops.read(Remote { pe, place }, to, Shape::contiguous(len), Mode::Blocking) }?;
        team.job.send(pe, team.id ^ 1, &[])
    }

    /// Waits until all that was lent has been read.
    pub(super) fn reclaim(&mut self, team: &Team) {
        for pe in self.borrowers.drain(..) {
            team.job.receive(pe, team.id ^ 1);
        }
    }

    /// Runs `steps` on `buffer`. `rank_of` names the PEs of the schedule, in which this one is `me`.
    ///
    /// No schedule for a symmetric buffer changes a large range that it has sent before the receiver has
    /// shown, by what it sends back, that it has read it.
    pub(super) unsafe fn run(
        &mut self,
        team: &Team,
        tag: u64,
        steps: Vec<Step>,
        ScheduleBuffer { start: buffer, mut input }: ScheduleBuffer,
        (me, rank_of): (usize, impl Fn(&Self, usize) -> usize),
        operator: Option<&Operator<'_>>,
    ) -> Result<()> {
        let at = |range: &Range<usize>| buffer.wrapping_add(range.start);
        for step in steps {
            // SAFETY: a schedule stays inside the buffer, for which the caller of the collective vouched.
            unsafe {
                match step {
                    Step::Send(to, range) => {
                        let from = input.unwrap_or(buffer).wrapping_add(range.start);
                        self.send(team, rank_of(self, to), tag, from, range.len())?
                    }
                    Step::Receive(from, range) => {
                        self.receive(team, rank_of(self, from), tag, at(&range), range.len())?
                    }
                    Step::Combine(from, range) => {
                        let (operator, len) = (operator.expect("only reductions combine"), range.len());
                        if let Some(input) = input.take() {
                            self.receive(team, rank_of(self, from), tag, at(&range), len)?;
                            operator.fold(at(&range), input.add(range.start), len);
                            continue;
                        }
                        if self.incoming.len() < len.div_ceil(16) {
                            self.incoming = aligned(len);
                        }
                        let theirs: *mut u8 = self.incoming.as_mut_ptr().cast();
                        self.receive(team, rank_of(self, from), tag, theirs, len)?;
                        // Order keeps the bits alike where two PEs combine the same range, which is then small.
                        if from < me && len < schedule::LARGE {
                            operator.fold(theirs, at(&range), len);
                            copy::bytes(at(&range), theirs, len);
                        } else {
                            operator.fold(at(&range), theirs, len);
                        }
                    }
                }
            }
        }
        self.reclaim(team);
        Ok(())
    }
}
