//! Orders of events that no real provider can be made to give.

use super::*;

/// A rail whose queue holds errors, and behind them the id of a chunk that has landed.
struct Scripted {
    errors: Mutex<u32>,
    landed: Mutex<Option<ChunkId>>,
    sent: Mutex<Vec<RailControl>>,
}

impl Transport for Scripted {
    fn max_packet(&self) -> usize {
        4096
    }

    fn send(&self, _: usize, packet: &[u8]) -> Result<Post> {
        self.sent.lock().push(bytemuck::pod_read_unaligned(packet));
        Ok(Post::Accepted)
    }

    fn poll(&self, sink: &mut dyn FnMut(Arrival<'_>)) -> Result<bool> {
        let mut errors = self.errors.lock();
        if *errors > 0 {
            *errors -= 1;
            return Err(TransportError::Broken("connection reset".into()));
        }
        Ok(self.landed.lock().take().map(|chunk| sink(Arrival::Data(chunk.0.into()))).is_some())
    }

    fn sleep(&self, _: Duration) {}

    fn open_rma(&self, _: bool) -> Result<Option<Box<dyn RmaEndpoint>>> {
        Ok(None)
    }
}

// SAFETY: it opens no RMA endpoints.
unsafe impl Rail for Scripted {
    fn sever(&self) {
        *self.landed.lock() = None;
    }
}

fn scripted(errors: u32, landed: Option<ChunkId>) -> Arc<Scripted> {
    Arc::new(Scripted { errors: Mutex::new(errors), landed: Mutex::new(landed), sent: Mutex::default() })
}

fn join(first: &Arc<Scripted>, second: &Arc<Scripted>) -> Rails {
    let setup = RailSetup {
        pe: 0,
        npes: 2,
        secret: 7,
        names: vec!["first".into(), "second".into()],
        threshold: 4096,
        retransmits: Some(5),
        rail_timeout: Some(Duration::from_secs(2)),
        is_down: |_| false,
        warn: |_| {},
    };
    Rails::new(vec![first.clone(), second.clone()], setup)
}

#[test]
fn small_packets_are_spread_only_in_a_burst() {
    let (first, second, packet) = (scripted(0, None), scripted(0, None), RailControl::template(0, 7));
    let rails = join(&first, &second);
    let send = || assert_eq!(rails.send(1, bytemuck::bytes_of(&packet)).unwrap(), Post::Accepted);
    for _ in 0..10 {
        send();
        rails.poll(&mut |_| {}).unwrap();
    }
    assert!(second.sent.lock().is_empty());
    (0..BURST + 20).for_each(|_| send());
    assert_eq!(second.sent.lock().len(), 10);
}

#[test]
fn a_chunk_queued_behind_errors_on_a_closing_rail_counts_as_landed() {
    let chunk = ChunkId::new(1, 0, 1);
    let (live, dying) = (scripted(0, None), scripted(3, Some(chunk)));
    let rails = join(&live, &dying);
    assert!(rails.state.lock().retire(0b10));
    rails.poller.lock().closing = 0b10;
    rails.poll(&mut |_| {}).unwrap();

    let mut query = RailControl::template(1, 7);
    (query.kind, query.rail, query.chunk) = (control::QUERY, 1, chunk);
    let mut state = rails.state.lock();
    state.take(RailEvent::Note { rail: 0, control: query });
    state.advance().unwrap();
    assert_eq!(live.sent.lock().last().unwrap().kind, control::LANDED);
}

#[test]
fn reports_against_every_rail_leave_one() {
    let rails = join(&scripted(0, None), &scripted(0, None));
    let report = |suspected: u16, rail: usize| {
        let mut control = RailControl::template(1, 7);
        control.suspected = suspected;
        rails.state.lock().take(RailEvent::Note { rail, control });
        rails.shared.usable()
    };
    assert_eq!(report(0b01, 0), 0b11, "a rail that brings the report works");
    assert_eq!(report(0b01, 1), 0b10);
    assert_eq!(report(0b10, 0), 0b10);
}

#[test]
fn after_an_outage_of_all_rails_the_late_one_gets_as_long_again() {
    for (outage, expected) in [(0, 8), (12, 20)] {
        let rails = join(&scripted(0, None), &scripted(0, None));
        let mut state = rails.state.lock();
        rails.shared.want(1);
        (0..=outage).for_each(|_| state.test_rails());
        let is_given_up = |_: &u32| {
            rails.shared.hear(1, 0);
            state.test_rails();
            rails.shared.usable() == 0b01
        };
        assert_eq!((1..100).find(is_given_up), Some(expected));
    }
}

#[test]
fn a_rail_on_which_the_peer_still_hears_is_kept_longer_but_not_for_ever() {
    let rails = join(&scripted(0, None), &scripted(0, None));
    let (mut state, mut ping) = (rails.state.lock(), RailControl::template(1, 7));
    ping.hears = 0b11;
    rails.shared.want(1);
    state.test_rails();
    let is_given_up = |_: &u32| {
        state.take(RailEvent::Note { rail: 0, control: ping });
        state.test_rails();
        rails.shared.usable() == 0b01
    };
    assert_eq!((1..100).find(is_given_up), Some(9 * 8));
}
