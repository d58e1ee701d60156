//! Metrics in the OpenMetrics text format.
//!
//! Nearly every figure is read from state at the time of a scrape, and names of groups end up in labels. So there is
//! no registry, only a [`Page`] that escapes what it is given, and a [`Histogram`] that takes no lock.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const BOUNDS_MICROSECONDS: [u64; 13] =
    [100, 250, 1_000, 2_500, 10_000, 25_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000, 10_000_000, 30_000_000];

/// Names and values that tell one series from the others of its metric.
pub type Labels<'a> = &'a [(&'a str, &'a dyn Display)];

/// Durations, counted in buckets from 100 µs to 30 s.
#[derive(Debug, Default)]
pub struct Histogram {
    counts: [AtomicU64; BOUNDS_MICROSECONDS.len() + 1],
    sum_microseconds: AtomicU64,
}

impl Histogram {
    pub fn observe(&self, duration: Duration) {
        let microseconds = u64::try_from(duration.as_micros()).unwrap_or(u64::MAX);
        self.counts[BOUNDS_MICROSECONDS.partition_point(|&bound| bound < microseconds)].fetch_add(1, Relaxed);
        self.sum_microseconds.fetch_add(microseconds, Relaxed);
    }

    /// Adds what `other` has seen, to sum those of several threads.
    pub fn absorb(&self, other: &Self) {
        for (own, other) in self.counts.iter().zip(&other.counts) {
            own.fetch_add(other.load(Relaxed), Relaxed);
        }
        self.sum_microseconds.fetch_add(other.sum_microseconds.load(Relaxed), Relaxed);
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().map(|count| count.load(Relaxed)).sum()
    }
}

/// The answer to one scrape. Series may be added in any order.
#[derive(Debug, Default)]
pub struct Page {
    families: BTreeMap<&'static str, String>,
    common: Vec<String>,
}

impl Page {
    /// Sets labels for all series that are added from now on.
    pub fn label_all(&mut self, labels: Labels) {
        self.common = labels.iter().map(label).collect();
    }

    pub fn gauge(&mut self, name: &'static str, help: &str, labels: Labels, value: impl Display) {
        self.declare(name, "gauge", help);
        self.sample(name, "", labels, value);
    }

    /// `name` is without the `_total` that its series get.
    pub fn counter(&mut self, name: &'static str, help: &str, labels: Labels, value: impl Display) {
        self.declare(name, "counter", help);
        self.sample(name, "_total", labels, value);
    }

    pub fn histogram(&mut self, name: &'static str, help: &str, labels: Labels, histogram: &Histogram) {
        self.declare(name, "histogram", help);
        let seconds = |microseconds: u64| Duration::from_micros(microseconds).as_secs_f64();
        let bounds = BOUNDS_MICROSECONDS.iter().map(|&bound| format!("{:?}", seconds(bound)));
        let mut total = 0;
        for (bound, count) in bounds.chain(["+Inf".to_owned()]).zip(&histogram.counts) {
            total += count.load(Relaxed);
            self.sample(name, "_bucket", &[labels, &[("le", &bound)]].concat(), total);
        }
        self.sample(name, "_sum", labels, seconds(histogram.sum_microseconds.load(Relaxed)));
        self.sample(name, "_count", labels, total);
    }

    pub fn finish(self) -> String {
        self.families.into_values().chain(["# EOF\n".to_owned()]).collect()
    }

    fn declare(&mut self, name: &'static str, kind: &str, help: &str) {
        self.families.entry(name).or_insert_with(|| format!("# HELP {name} {}\n# TYPE {name} {kind}\n", escape(help)));
    }

    fn sample(&mut self, name: &'static str, suffix: &str, labels: Labels, value: impl Display) {
        let all = self.common.iter().cloned().chain(labels.iter().map(label)).collect::<Vec<_>>().join(",");
        let braced = if all.is_empty() { all } else { format!("{{{all}}}") };
        let _ = writeln!(self.families.entry(name).or_default(), "{name}{suffix}{braced} {value}");
    }
}

fn label((name, value): &(&str, &dyn Display)) -> String {
    format!("{name}=\"{}\"", escape(&value.to_string()))
}

fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\\' | '"' => escaped.extend(['\\', character]),
            '\n' => escaped.push_str("\\n"),
            // The format has no escape for these, and some parsers stop at them. Distinct names must stay distinct.
            _ if character.is_control() => escaped.extend(std::iter::once('\\').chain(character.escape_unicode())),
            _ => escaped.push(character),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hostile_name_stays_inside_its_label() {
        let mut page = Page::default();
        page.label_all(&[("broker", &1)]);
        page.counter("reads", "Reads.", &[("group", &"a\"} 9\nup{x=\"\\\0")], 2);
        let expected = r#"reads_total{broker="1",group="a\"} 9\nup{x=\"\\\\u{0}"} 2"#;
        assert_eq!(page.finish(), format!("# HELP reads Reads.\n# TYPE reads counter\n{expected}\n# EOF\n"));
    }

    #[test]
    fn buckets_are_cumulative_and_include_their_bound() {
        let (histogram, mut page) = (Histogram::default(), Page::default());
        [1, 2, 60_000].into_iter().for_each(|milliseconds| histogram.observe(Duration::from_millis(milliseconds)));
        page.histogram("wait", "Waits.", &[], &histogram);
        let text = page.finish();
        for line in [r#"{le="0.001"} 1"#, r#"{le="30.0"} 2"#, r#"{le="+Inf"} 3"#, "wait_sum 60.003", "wait_count 3"] {
            assert!(text.contains(line), "{line} is not in {text}");
        }
    }
}
