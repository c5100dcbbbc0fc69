//! The sync of the whole job, where it may complete commands in place of their acknowledgements.

use oneside_transports::endpoint::{MessageEndpoint, PacketNotice};

use super::{CollectiveMessages, Far};
use crate::collective::Near;
use crate::collective::schedule::NoticeBarrier;
use crate::error::Result;
use crate::group::Group;

/// Joins what each near PE gives, for those that are `interested`.
fn share(near: &mut Near, tag: u64, given: Vec<PacketNotice>, interested: bool) -> Result<Vec<PacketNotice>> {
    if near.is_alone() {
        return Ok(given);
    }
    let mut all = Vec::new();
    let room = |len: usize| {
        if !interested {
            return Ok(std::ptr::null_mut());
        }
        all.resize(len.div_ceil(size_of::<PacketNotice>()), PacketNotice::default());
        Ok(all.as_mut_ptr().cast())
    };
    // SAFETY: the source is a slice, `room` makes room for the total, and any bits are a notice.
    unsafe { near.collect(tag, room, given.as_ptr().cast(), size_of_val(&given[..])) }?;
    Ok(all)
}

impl Far {
    /// Waits for every PE of the job, which is `group`. Whatever any of them does afterwards comes after the packets of
    /// which each has given its `own` notices.
    pub fn sync_with_notices(
        &self,
        group: &Group,
        near: &mut Near,
        endpoint: &MessageEndpoint,
        tag: u64,
        own: &[PacketNotice],
    ) -> Result<()> {
        let job = group.job;
        let mut notices = share(near, tag, own.to_vec(), self.leads(group))?;
        if self.leads(group) {
            let node_of =
                |pe| self.leaders.binary_search(&(*job.node_leaders.get::<usize>(pe)? as usize)).ok();
            let mut barrier = NoticeBarrier::new(&self.leaders, self.node, node_of, notices);
            CollectiveMessages::new(group, tag).run_rounds(&mut barrier)?;
            notices = barrier.into_notices();
        }
        let notices = share(near, tag, notices, true)?;
        if notices.is_empty() {
            endpoint.confirm_phase();
            return Ok(());
        }
        for notice in
            notices.into_iter().filter(|notice| notice.packet > 0 && notice.target as usize == job.pe)
        {
            job.wait(job.for_message(Some(notice.source as usize)), || {
                endpoint.has_carried_out(notice).then_some(())
            });
        }
        endpoint.end_phase(own);
        near.sync_tagged(tag)?;
        Ok(endpoint.begin_phase()?)
    }
}
