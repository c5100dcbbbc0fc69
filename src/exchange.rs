//! Collectives for irregular work, in which each pair of PEs exchanges its own amount.

use std::any::type_name;

use bytemuck::Pod;
use oneside_runtime::{ErrorKind, Prefix, Result, hooks};

use crate::backend::{EndOnUnwind, OutboxBackend};
use crate::caller::or_end_at_caller;
use crate::{Team, op};

/// A part travels in pieces of about this many bytes, each a batch of a mailbox.
const PIECE: usize = 16_000;

/// Appends the elements in `bytes`, which may have any alignment.
fn append<T: Pod>(elements: &mut Vec<T>, bytes: &[u8]) {
    match bytemuck::try_cast_slice(bytes) {
        Ok(aligned) => elements.extend_from_slice(aligned),
        Err(_) => elements.extend(bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned::<T>)),
    }
}

impl Team<'_> {
    /// Whether `condition` holds on every PE. Collective; completes no puts.
    #[track_caller]
    pub fn all(&self, condition: bool) -> bool {
        let mut holds = [u8::from(condition)];
        self.combine::<u8, bool>("all", Prefix::All, &mut holds, op::And);
        holds == [1]
    }

    /// Whether `condition` holds on some PE. Collective; completes no puts.
    #[track_caller]
    pub fn any(&self, condition: bool) -> bool {
        let mut holds = [u8::from(condition)];
        self.combine::<u8, Option<bool>>("any", Prefix::All, &mut holds, op::Or);
        holds == [1]
    }

    /// Sends each PE its own of `parts`, which may have any lengths, and gives what each PE has sent this one.
    /// There is a part for every PE, or the job ends. Collective; completes no puts.
    ///
    /// ```
    /// # oneside::run(|world| {
    /// let parts: Vec<Vec<usize>> = (0..world.npes()).map(|pe| vec![world.pe(); pe + 1]).collect();
    /// let received = world.alltoallv(&parts);
    /// assert_eq!(received[0], vec![0; world.pe() + 1]);
    /// # });
    /// ```
    #[track_caller]
    pub fn alltoallv<T: Pod>(&self, parts: &[impl AsRef<[T]>]) -> Vec<Vec<T>> {
        let parts: Vec<_> = parts.iter().map(AsRef::as_ref).collect();
        or_end_at_caller("alltoallv", self.exchange("alltoallv", type_name::<T>(), &parts))
    }

    /// Sends each question to the PE that comes with it, and gives the answers in the order of the questions.
    /// Meanwhile `answer` is given each question that comes to this PE, with its asker: PE by PE, and each one's in
    /// order. A PE that is not in the team, or a panic in `answer`, ends the job. Collective; completes no puts.
    ///
    /// ```
    /// # oneside::run(|world| {
    /// let squares: Vec<usize> = (0..10).map(|n| n * n).collect();
    /// let questions = [3, 9, 4].map(|n| (n % world.npes(), n));
    /// assert_eq!(world.ask(questions, |_asker, n| squares[n]), [9, 81, 16]);
    /// # });
    /// ```
    #[track_caller]
    pub fn ask<Q: Pod, A: Pod>(
        &self,
        questions: impl IntoIterator<Item = (usize, Q)>,
        mut answer: impl FnMut(usize, Q) -> A,
    ) -> Vec<A> {
        let (mut parts, mut asked) = (vec![Vec::new(); self.npes()], Vec::new());
        for (pe, question) in questions {
            let no_such_pe = || ErrorKind::NoSuchPe { pe: pe as isize, size: self.npes() }.into();
            or_end_at_caller("ask", parts.get_mut(pe).ok_or_else(no_such_pe)).push(question);
            asked.push(pe);
        }
        let kind = type_name::<(Q, A)>();
        let slices: Vec<_> = parts.iter().map(Vec::as_slice).collect();
        let received = or_end_at_caller("ask", self.exchange("ask", kind, &slices));
        drop(parts);

        let guard = EndOnUnwind("ask");
        let answers: Vec<Vec<A>> = (received.into_iter().enumerate())
            .map(|(pe, questions)| questions.into_iter().map(|question| answer(pe, question)).collect())
            .collect();
        std::mem::forget(guard);

        let slices: Vec<_> = answers.iter().map(Vec::as_slice).collect();
        let received = or_end_at_caller("ask", self.exchange("ask", &format!("answers {kind}"), &slices));
        let mut from: Vec<_> = received.into_iter().map(Vec::into_iter).collect();
        asked.into_iter().map(|pe| from[pe].next().expect("each question is answered")).collect()
    }

    /// `kind` tells this exchange from others of the same `call`.
    fn exchange<T: Pod>(&self, call: &'static str, kind: &str, parts: &[&[T]]) -> Result<Vec<Vec<T>>> {
        const { assert!(size_of::<T>() > 0, "there is nothing to exchange in a zero-sized type") };
        let (own, npes) = (self.pe(), self.npes());
        if parts.len() != npes {
            let way_out = format!("give one for each of the {npes} PEs, empty if need be");
            return Err(oneside_runtime::Error::bad_argument("the number of parts", parts.len(), way_out));
        }
        let _about = hooks::about(|| format!("elements of {kind}"));
        let body = || {
            // No type has such a name, so no mailbox of the program's meets this one.
            let mut mailbox = self.inner.open_mailbox(1, &format!("{call}: {kind}, {}", size_of::<T>()))?;
            let mut received = vec![Vec::new(); npes];
            received[own] = parts[own].to_vec();
            let mut take =
                |pe: usize, bytes: &[u8], _: &mut dyn OutboxBackend| append(&mut received[pe], bytes);
            // Each PE begins with another, so that they do not all send to one at once.
            for pe in (own + 1..npes).chain(0..own) {
                for piece in parts[pe].chunks((PIECE / size_of::<T>()).max(1)) {
                    mailbox.post(pe, bytemuck::cast_slice(piece), &mut take)?;
                }
            }
            mailbox.finish_round(&mut take).map(|()| received)
        };
        hooks::during(|| call, body)
    }
}
