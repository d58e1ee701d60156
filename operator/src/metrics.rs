//! The operator's own metrics, and those of each controller that it runs.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use paceline_rpc::metrics::{Histogram, Page};
use parking_lot::Mutex;
use tokio::net::TcpListener;

use crate::operator::Operator;
use crate::term::Term;

#[derive(Default)]
struct Passes {
    failed: u64,
    durations: Histogram,
}

#[derive(Default)]
pub struct Metrics {
    passes: Mutex<BTreeMap<&'static str, Passes>>,
    terms: Mutex<Vec<Weak<Term>>>,
}

impl Metrics {
    pub fn count_pass(&self, kind: &'static str, failed: bool, took: Duration) {
        let mut passes = self.passes.lock();
        let passes = passes.entry(kind).or_default();
        passes.failed += u64::from(failed);
        passes.durations.observe(took);
    }

    /// Includes this term's controller for as long as it runs.
    pub fn include(&self, term: &Arc<Term>) {
        let mut terms = self.terms.lock();
        terms.retain(|term| term.strong_count() > 0);
        terms.push(Arc::downgrade(term));
    }

    async fn page(&self) -> String {
        let terms: Vec<_> = self.terms.lock().iter().filter_map(Weak::upgrade).collect();
        let mut page = Page::default();
        let help = "1 if this replica runs the controller of at least one cluster.";
        page.gauge("paceline_operator_leader", help, &[], u8::from(!terms.is_empty()));
        for (kind, passes) in self.passes.lock().iter() {
            for (result, count) in [("ok", passes.durations.count() - passes.failed), ("error", passes.failed)] {
                let help = "Passes of the reconcilers.";
                page.counter("paceline_operator_reconciles", help, &[("kind", kind), ("result", &result)], count);
            }
            let name = "paceline_operator_reconcile_duration_seconds";
            page.histogram(name, "How long a reconciler's pass takes.", &[("kind", kind)], &passes.durations);
        }
        for term in terms {
            page.label_all(&[("namespace", &term.namespace), ("broker_cluster", &term.name)]);
            term.controller.write_metrics(&mut page).await;
        }
        page.finish()
    }
}

/// Serves the metrics and the probes. A standby is ready too.
pub async fn serve(operator: Arc<Operator>, listener: TcpListener) {
    let for_probe = operator.clone();
    let page = move || {
        let operator = operator.clone();
        async move { operator.metrics.page().await }
    };
    paceline_rpc::serve_http(listener, page, move || for_probe.caches.watches.are_ready()).await;
}
