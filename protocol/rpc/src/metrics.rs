//! The metrics of one scrape, which `prometheus-client` encodes as OpenMetrics text.
//!
//! Nearly every figure is read from state at the time of a scrape, so no series outlives its [`Page`]. Requests are
//! timed in this module's [`Histogram`], because the library's takes a lock.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use paceline_protocol::{ControllerEpoch, Offset};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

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

    pub fn count(&self) -> u64 {
        self.counts.iter().map(|count| count.load(Relaxed)).sum()
    }
}

/// The value of a gauge or a counter. Whole numbers stay exact.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    Unsigned(u64),
    Signed(i64),
    Real(f64),
}

macro_rules! numbers {
    ($($type:ty => $convert:expr,)*) => {$(
        impl From<$type> for Number {
            fn from(value: $type) -> Self {
                $convert(value)
            }
        }
    )*};
}

numbers! {
    u8 => |value| Number::Unsigned(u64::from(value)),
    u32 => |value| Number::Unsigned(u64::from(value)),
    u64 => Number::Unsigned,
    usize => |value| Number::Unsigned(value as u64),
    i32 => |value| Number::Signed(i64::from(value)),
    i64 => Number::Signed,
    f64 => Number::Real,
    Offset => |Offset(value)| Number::Signed(value),
    ControllerEpoch => |ControllerEpoch(value)| Number::Unsigned(value),
}

#[derive(Debug)]
enum Sample {
    Gauge(Number),
    Counter(Number),
    /// Each bucket is an upper bound in seconds, and the count above the bound before it.
    Histogram {
        sum_seconds: f64,
        buckets: Vec<(f64, u64)>,
    },
}

impl Sample {
    fn metric_type(&self) -> MetricType {
        match self {
            Self::Gauge(_) => MetricType::Gauge,
            Self::Counter(_) => MetricType::Counter,
            Self::Histogram { .. } => MetricType::Histogram,
        }
    }

    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        match self {
            Self::Gauge(Number::Unsigned(value)) => encoder.encode_gauge(value),
            Self::Gauge(Number::Signed(value)) => encoder.encode_gauge(value),
            Self::Gauge(Number::Real(value)) => encoder.encode_gauge(value),
            Self::Counter(Number::Unsigned(value)) => encoder.encode_counter::<NoLabelSet, _, f64>(value, None),
            Self::Counter(Number::Signed(value)) => {
                encoder.encode_counter::<NoLabelSet, _, f64>(&u64::try_from(*value).unwrap_or(0), None)
            }
            Self::Counter(Number::Real(value)) => encoder.encode_counter::<NoLabelSet, _, f64>(value, None),
            Self::Histogram { sum_seconds, buckets } => {
                let count = buckets.iter().map(|(_, count)| count).sum();
                encoder.encode_histogram::<NoLabelSet>(*sum_seconds, count, buckets, None)
            }
        }
    }
}

type LabelSet = Vec<(String, String)>;

#[derive(Debug)]
struct Family {
    help: String,
    metric_type: MetricType,
    series: Vec<(LabelSet, Sample)>,
}

/// The answer to one scrape. Series may be added in any order.
#[derive(Debug, Default)]
pub struct Page {
    families: BTreeMap<&'static str, Family>,
    common: LabelSet,
}

impl Page {
    /// Sets labels for all series that are added from now on.
    pub fn label_all(&mut self, labels: Labels) {
        self.common = labels.iter().map(label).collect();
    }

    pub fn gauge(&mut self, name: &'static str, help: &str, labels: Labels, value: impl Into<Number>) {
        self.add(name, help, labels, Sample::Gauge(value.into()));
    }

    /// `name` is without the `_total` that its series get.
    pub fn counter(&mut self, name: &'static str, help: &str, labels: Labels, value: impl Into<Number>) {
        self.add(name, help, labels, Sample::Counter(value.into()));
    }

    pub fn histogram(&mut self, name: &'static str, help: &str, labels: Labels, histogram: &Histogram) {
        let seconds = |microseconds: u64| Duration::from_micros(microseconds).as_secs_f64();
        let bounds = BOUNDS_MICROSECONDS.into_iter().map(seconds).chain([f64::INFINITY]);
        let buckets = bounds.zip(histogram.counts.iter().map(|count| count.load(Relaxed))).collect();
        let sum_seconds = seconds(histogram.sum_microseconds.load(Relaxed));
        self.add(name, help, labels, Sample::Histogram { sum_seconds, buckets });
    }

    pub fn finish(self) -> String {
        let (mut registry, mut encoded) = (Registry::default(), String::new());
        registry.register_collector(Box::new(self));
        // A page that is cut short lacks its `# EOF`, so the scrape fails.
        if let Err(error) = text::encode(&mut encoded, &registry) {
            tracing::error!(%error, "cannot encode the metrics");
        }
        encoded
    }

    fn add(&mut self, name: &'static str, help: &str, labels: Labels, sample: Sample) {
        let labels = self.common.iter().cloned().chain(labels.iter().map(label)).collect();
        let family = || Family { help: help.to_owned(), metric_type: sample.metric_type(), series: Vec::new() };
        self.families.entry(name).or_insert_with(family).series.push((labels, sample));
    }
}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, family) in &self.families {
            let mut encoder = encoder.encode_descriptor(name, &family.help, None, family.metric_type)?;
            family.series.iter().try_for_each(|(labels, sample)| sample.encode(encoder.encode_family(labels)?))?;
        }
        Ok(())
    }
}

/// Clients choose the names of groups. The format has no escape for a control character other than a line feed, and
/// some parsers stop at one, so it is spelled out.
fn label((name, value): &(&str, &dyn Display)) -> (String, String) {
    let mut spelled = String::new();
    for character in value.to_string().chars() {
        if character.is_control() && character != '\n' {
            spelled.extend(character.escape_unicode());
        } else {
            spelled.push(character);
        }
    }
    ((*name).to_owned(), spelled)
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
    fn series_are_grouped_by_family_and_keep_their_numbers() {
        let mut page = Page::default();
        page.gauge("end", "Ends.", &[("topic", &"a")], Offset(-1));
        page.counter("cpu_seconds", "Time.", &[], 0.25);
        page.label_all(&[("broker", &1)]);
        page.gauge("end", "Ends.", &[], u64::MAX);
        let expected = [
            "# HELP cpu_seconds Time.",
            "# TYPE cpu_seconds counter",
            "cpu_seconds_total 0.25",
            "# HELP end Ends.",
            "# TYPE end gauge",
            r#"end{topic="a"} -1"#,
            r#"end{broker="1"} 18446744073709551615"#,
            "# EOF",
        ];
        assert_eq!(Vec::from_iter(page.finish().lines()), expected);
    }

    /// Another spelling of a bound would be another series.
    #[test]
    fn bounds_keep_their_spelling() {
        let mut page = Page::default();
        page.histogram("wait", "Waits.", &[], &Histogram::default());
        let text = page.finish();
        let bounds = Vec::from_iter(text.lines().filter_map(|line| line.split('"').nth(1)));
        assert_eq!(bounds.join(" "), "0.0001 0.00025 0.001 0.0025 0.01 0.025 0.1 0.25 0.5 1.0 2.5 10.0 30.0 +Inf");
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
