//! Writes the threads' last calls in the Trace Event format, which Perfetto opens, one record at a time.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Value, json};

use super::folder::Draft;
use super::record::{EntryKind, Record};
use super::report::RecordHeader;

/// Has no file until a record has a timeline.
#[derive(Default)]
pub struct Timeline(Option<Draft>);

impl Timeline {
    pub fn add(
        &mut self,
        header: &RecordHeader,
        record: &Record,
        open: impl FnOnce() -> io::Result<Draft>,
    ) -> io::Result<()> {
        if record.entries(EntryKind::Timeline).next().is_none() {
            return Ok(());
        }
        let (lead, draft) = match &mut self.0 {
            Some(draft) => (",", draft),
            none => ("{\"displayTimeUnit\":\"ns\",\"traceEvents\":[", none.insert(open()?)),
        };
        // Viewers take process 0 for the idle task, and want threads to be numbered across processes.
        let pid = header.pe + 1;
        let title = json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": format!("PE {}", header.pe)}});
        write!(draft.out, "{lead}\n{title}")?;
        let offset = header.start.saturating_sub(header.run);
        let mut event = |name: &Value, thread: u64, start: u64, length: u64| {
            let tid = thread.wrapping_mul(header.npes).wrapping_add(pid);
            let [ts, dur]: [f64; 2] = [offset.saturating_add(start), length].map(|time| time as f64 / 1e3);
            write!(
                draft.out,
                ",\n{{\"ph\":\"X\",\"name\":{name},\"pid\":{pid},\"tid\":{tid},\"ts\":{ts},\"dur\":{dur}}}"
            )
        };
        let named = |([.., thread, number], name): ([u64; 7], &str)| ((thread, number), Value::from(name));
        let names: BTreeMap<(u64, u64), Value> = record.all(EntryKind::Call).map(named).collect();
        for entry in record.entries(EntryKind::Timeline) {
            let Some((&[thread, count], ring)) = entry.numbers.split_first_chunk() else { continue };
            let mut ring: Vec<[u64; 3]> = ring.as_chunks().0.iter().take(count as usize).copied().collect();
            ring.sort_by_key(|&[_, start, _]| start);
            for [number, start, length] in ring {
                names.get(&(thread, number)).map_or(Ok(()), |name| event(name, thread, start, length))?;
            }
        }
        for ([.., since, thread, _], name) in record.all::<7>(EntryKind::Call) {
            if since != 0 {
                event(&name.into(), thread, since, header.alive.saturating_sub(since))?;
            }
        }
        Ok(())
    }

    pub fn publish(self) -> io::Result<()> {
        let Some(mut draft) = self.0 else { return Ok(()) };
        draft.out.write_all(b"\n]}\n")?;
        draft.publish()
    }
}
