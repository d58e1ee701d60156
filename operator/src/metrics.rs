//! The operator's own metrics, and those of each controller that it runs.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use paceline_driver::Handle;
use paceline_rpc::metrics::{Histogram, Page};
use parking_lot::Mutex;

#[derive(Default)]
struct Passes {
    failed: u64,
    durations: Histogram,
}

/// A controller whose metrics are served until this is dropped.
pub struct Registration {
    namespace: String,
    name: String,
    controller: Handle,
}

#[derive(Default)]
pub struct Metrics {
    passes: Mutex<BTreeMap<&'static str, Passes>>,
    controllers: Mutex<Vec<Weak<Registration>>>,
}

impl Metrics {
    pub fn count_pass(&self, kind: &'static str, failed: bool, took: Duration) {
        let mut passes = self.passes.lock();
        let passes = passes.entry(kind).or_default();
        passes.failed += u64::from(failed);
        passes.durations.observe(took);
    }

    pub fn register(&self, namespace: &str, name: &str, controller: Handle) -> Arc<Registration> {
        let registration = Arc::new(Registration { namespace: namespace.into(), name: name.into(), controller });
        let mut controllers = self.controllers.lock();
        controllers.retain(|known| known.strong_count() > 0);
        controllers.push(Arc::downgrade(&registration));
        registration
    }

    pub async fn page(&self) -> String {
        let controllers: Vec<_> = self.controllers.lock().iter().filter_map(Weak::upgrade).collect();
        let mut page = Page::default();
        let help = "1 if this replica runs the controller of at least one cluster.";
        page.gauge("paceline_operator_leader", help, &[], u8::from(!controllers.is_empty()));
        for (kind, passes) in self.passes.lock().iter() {
            for (result, count) in [("ok", passes.durations.count() - passes.failed), ("error", passes.failed)] {
                let help = "Passes of the reconcilers.";
                page.counter("paceline_operator_reconciles", help, &[("kind", kind), ("result", &result)], count);
            }
            let name = "paceline_operator_reconcile_duration_seconds";
            page.histogram(name, "How long a reconciler's pass takes.", &[("kind", kind)], &passes.durations);
        }
        for cluster in controllers {
            page.label_all(&[("namespace", &cluster.namespace), ("broker_cluster", &cluster.name)]);
            cluster.controller.write_metrics(&mut page).await;
        }
        page.finish()
    }
}
