//! The few lines on a run that go to stderr.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use super::report::{PeTotals, ProfileReport, ROUTES, sum};

fn time(nanoseconds: u64) -> String {
    format!("{:.1?}", Duration::from_nanos(nanoseconds))
}

fn size(bytes: u64) -> String {
    match bytes.max(1).ilog(1024) as usize {
        0 => format!("{bytes} B"),
        power => format!("{:.1} {}iB", bytes as f64 / 1024f64.powi(power as i32), &" KMGTPE"[power..=power]),
    }
}

pub fn summary(report: &ProfileReport, page: &Path) -> String {
    let pes = || report.pes.values();
    let longest = pes().map(|pe| pe.header.recorded).max().unwrap_or(0);
    let mut lines = vec![format!("{} PEs, {} recorded", report.npes, time(longest))];
    let finished = pes().filter(|pe| pe.header.finished).count();
    if (finished as u64) < report.npes {
        lines.push(format!("the job did not finish; {} PEs left a record here", report.pes.len()));
    }
    for (name, [operations, bytes]) in
        ROUTES.into_iter().zip(report.routes).filter(|(_, volume)| volume[0] > 0)
    {
        lines.push(format!("{name}: {} in {operations} operations", size(bytes)));
    }
    let mut calls: BTreeMap<&str, u64> = BTreeMap::new();
    for (name, call) in pes().flat_map(|pe| &pe.calls) {
        let total = calls.entry(name).or_default();
        *total = total.saturating_add(call.time);
    }
    let mut calls: Vec<(&str, u64)> = calls.into_iter().collect();
    calls.sort_by_key(|&(_, time)| std::cmp::Reverse(time));
    let all = sum(pes().map(|pe| pe.header.recorded)).max(1) as f64;
    let share = |&(name, time)| format!("{:.0}% in {name}", 100.0 * time as f64 / all);
    if !calls.is_empty() {
        lines.push(format!("waiting: {}", Vec::from_iter(calls.iter().take(3).map(share)).join(", ")));
    }
    let mut sites: BTreeMap<&(String, String), u64> = BTreeMap::new();
    for (site, call) in pes().flat_map(|pe| &pe.sites).filter(|((_, place), _)| !place.is_empty()) {
        let total = sites.entry(site).or_default();
        *total = total.saturating_add(call.time);
    }
    if let Some(((name, place), time)) = sites.into_iter().max_by_key(|&(_, time)| time) {
        lines.push(format!("most at one site: {} at {place}", share(&(name, time))));
    }
    // A PE that finished without any barrier was in none of their teams. One that did not may be holding them up.
    let takes_part = |pe: &&PeTotals| pe.barrier_time() > 0 || !pe.header.finished;
    let waits = || pes().filter(takes_part).map(|pe| (pe.barrier_time(), pe.header.pe));
    if let (Some((least, late)), Some((most, early))) = (waits().min(), waits().max())
        && least < most
    {
        lines.push(format!(
            "PE {late} is latest to barriers: it waits {}, and PE {early} waits {}",
            time(least),
            time(most)
        ));
    }
    lines.push(format!("open {}", page.display()));
    lines.iter().map(|line| format!("oneside: profile: {line}\n")).collect()
}
