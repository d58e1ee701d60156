//! The loop around the state machine.

use std::collections::{BTreeMap, HashMap};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use paceline_controller::{Commit, CommitResult, Controller, Effect, Phase, Reservation, Ticket};
use paceline_protocol::admin::Answer;
use paceline_protocol::control::ToBroker;
use paceline_protocol::metadata::Metadata;
use paceline_protocol::report::Report;
use paceline_protocol::{BrokerId, Moment};
use paceline_rpc::Security;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::handle::{Request, set};
use crate::link::{LAST_BACKOFF, Link, LinkChange, LinkEvent, Route};
use crate::notices::Notices;
use crate::{Handle, Store, StoreError, View};

const QUEUE: usize = 1024;
const REPORT_INTERVAL: Duration = Duration::from_millis(250);
/// Heartbeats and the passing of time change a report too, but less urgently than a commit.
const IDLE_REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// A report reads every partition, so in a large cluster it is made rarely enough to take one part in this many.
const REPORT_TIME_SHARE: u32 = 20;

/// A controller that has yet to run.
pub struct Driver {
    handle: Handle,
    requests: mpsc::Receiver<Request>,
}

impl Driver {
    /// `security` is how it proves itself to brokers. Call [`Handle::set_brokers`] before it runs.
    pub fn new(security: Security) -> (Self, Handle) {
        let (sender, requests) = mpsc::channel(QUEUE);
        let handle = Handle::new(security, sender);
        (Self { handle: handle.clone(), requests }, handle)
    }

    /// Loads the store and takes over, until another controller has written to it. Dropping the future stops
    /// everything that it started.
    pub async fn run(self, mut store: impl Store) -> Result<(), StoreError> {
        let loaded = store.load().await?;
        self.drive(Controller::new(loaded, seed(), Moment(0)), store).await;
        Ok(())
    }

    /// As [`Driver::run`], but it needs no answer from the store.
    pub async fn run_reserved(self, reservation: Reservation, store: impl Store) {
        self.drive(Controller::with_reservation(reservation, seed(), Moment(0)), store).await;
    }

    async fn drive(mut self, controller: Controller, store: impl Store) {
        let (commits, to_commit) = mpsc::channel(1);
        let (committed, mut results) = mpsc::channel(1);
        let mut writer = JoinSet::new();
        writer.spawn(write(store, to_commit, committed, self.handle.clone()));

        let (link_events, mut from_links) = mpsc::channel(QUEUE);
        let (mut targets, mut roll) = (self.handle.shared.targets.subscribe(), self.handle.shared.roll.subscribe());
        let mut running = Running::new(controller, self.handle.clone(), commits, link_events);
        let mut offer = self.handle.shared.offer.subscribe();
        offer.mark_changed();
        running.follow_targets();
        let mut timer = pin!(sleep_until(Instant::now()));
        loop {
            // Everything that waits goes in before the effects come out, so that it shares one commit. Heartbeats
            // also go in before the tick that would miss them.
            std::iter::from_fn(|| from_links.try_recv().ok()).take(QUEUE).for_each(|event| running.on_link(event));
            std::iter::from_fn(|| self.requests.try_recv().ok()).take(QUEUE).for_each(|one| running.on_request(one));
            if running.settle() == Phase::Deposed {
                return;
            }
            timer.as_mut().reset(running.deadline());
            tokio::task::coop::consume_budget().await;
            tokio::select! {
                biased;
                Some(result) = results.recv() => running.controller.handle_commit(result, running.now()),
                Ok(()) = targets.changed() => running.follow_targets(),
                Ok(()) = offer.changed() => running.controller.handle_offer(*offer.borrow(), running.now()),
                Ok(()) = roll.changed() => running.report_is_stale = true,
                Some(event) = from_links.recv() => running.on_link(event),
                Some(request) = self.requests.recv() => running.on_request(request),
                () = &mut timer => {}
            }
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.handle.shared.view.send_modify(|view| (view.phase, view.may_stop) = (Phase::Deposed, false));
    }
}

fn seed() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    high ^ low
}

async fn write(
    mut store: impl Store,
    mut commits: mpsc::Receiver<(Commit, Arc<Metadata>)>,
    results: mpsc::Sender<CommitResult>,
    handle: Handle,
) {
    while let Some((commit, after)) = commits.recv().await {
        let started = Instant::now();
        let result = store.commit(&commit, &after).await;
        handle.shared.counters.commit(result, started.elapsed());
        let _ = results.send(result).await;
    }
}

struct Running {
    controller: Controller,
    origin: Instant,
    handle: Handle,
    commits: mpsc::Sender<(Commit, Arc<Metadata>)>,
    link_events: mpsc::Sender<LinkEvent>,
    links: BTreeMap<BrokerId, Link>,
    /// Numbers both links and tickets.
    serial: u64,
    waiting: HashMap<Ticket, oneshot::Sender<Answer>>,
    notices: Notices,
    report_is_stale: bool,
    /// When the next report is due if the last is stale, and when in any case.
    report_due: (Instant, Instant),
}

impl Running {
    fn new(
        controller: Controller,
        handle: Handle,
        commits: mpsc::Sender<(Commit, Arc<Metadata>)>,
        link_events: mpsc::Sender<LinkEvent>,
    ) -> Self {
        let origin = Instant::now();
        Self {
            controller,
            origin,
            notices: Notices::new(handle.shared.notices.clone()),
            handle,
            commits,
            link_events,
            links: BTreeMap::new(),
            serial: 0,
            waiting: HashMap::new(),
            report_is_stale: true,
            report_due: (origin, origin),
        }
    }

    fn now(&self) -> Moment {
        Moment(0) + self.origin.elapsed()
    }

    fn deadline(&self) -> Instant {
        let wait = self.controller.deadline().since(self.now()).clamp(Duration::from_millis(1), IDLE_REPORT_INTERVAL);
        (Instant::now() + wait).min(self.report_deadline())
    }

    fn report_deadline(&self) -> Instant {
        if self.report_is_stale { self.report_due.0 } else { self.report_due.1 }
    }

    fn follow_targets(&mut self) {
        let targets = self.handle.shared.targets.borrow().clone();
        let racks = targets.iter().map(|(&id, target)| (id, target.rack.clone())).collect();
        self.controller.handle_expected(racks, self.now());
        let routes: BTreeMap<_, _> = (targets.into_iter())
            .filter_map(|(id, target)| Some((id, Route { control: target.control?, clients: target.clients })))
            .collect();
        let outdated = self.links.iter().filter(|(id, link)| routes.get(id) != Some(&link.route));
        for broker in outdated.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.unlink(broker);
        }
        for (broker, route) in routes {
            if !self.links.contains_key(&broker) {
                self.link(broker, route, Duration::ZERO);
            }
        }
        self.report_is_stale = true;
    }

    fn link(&mut self, broker: BrokerId, route: Route, delay: Duration) {
        self.serial += 1;
        let link = Link::start(broker, self.serial, route, delay, self.handle.clone(), self.link_events.clone());
        self.links.insert(broker, link);
    }

    fn unlink(&mut self, broker: BrokerId) -> Option<Route> {
        let link = self.links.remove(&broker)?;
        if link.session.is_some() {
            self.controller.handle_session_closed(broker, self.now());
        }
        Some(link.route.clone())
    }

    fn redial(&mut self, broker: BrokerId) {
        if let Some(route) = self.unlink(broker) {
            self.link(broker, route, LAST_BACKOFF);
        }
    }

    fn on_link(&mut self, LinkEvent { broker, serial, change }: LinkEvent) {
        let now = self.now();
        let Some(link) = self.links.get_mut(&broker).filter(|link| link.serial == serial) else { return };
        match change {
            LinkChange::Opened(session) => {
                link.session = Some(session);
                self.controller.handle_session_opened(broker, now);
            }
            LinkChange::Message(message) => self.controller.handle_message(broker, *message, now),
            LinkChange::Closed => {
                link.session = None;
                self.controller.handle_session_closed(broker, now);
                // What was meant for this session must not go out on the next.
                self.settle();
            }
            LinkChange::Refused => self.controller.handle_connection_refused(broker, now),
        }
    }

    fn on_request(&mut self, request: Request) {
        match request {
            Request::Command(command, reply) if !reply.is_closed() => {
                self.serial += 1;
                self.waiting.insert(Ticket(self.serial), reply);
                self.controller.handle_command(Ticket(self.serial), *command, self.now());
            }
            Request::Command(..) => {}
            Request::Report(reply) => drop(reply.send(self.report())),
            Request::Observed(reply) => drop(reply.send(self.controller.observed(self.now()))),
            Request::Replicas(broker, replicas) => self.controller.handle_replicas(broker, &replicas, self.now()),
        }
    }

    /// Lets time pass, carries out the effects, and publishes the result.
    fn settle(&mut self) -> Phase {
        if self.controller.deadline() <= self.now() {
            self.controller.handle_tick(self.now());
        }
        let mut answers = Vec::new();
        while let Some(effect) = self.controller.poll_effect() {
            match effect {
                Effect::Commit(commit) => self.commit(commit),
                Effect::Send(broker, message) => self.send(broker, message),
                Effect::DropSession(broker) => self.redial(broker),
                Effect::Answer(ticket, answer) => answers.extend(self.waiting.remove(&ticket).map(|to| (to, answer))),
                Effect::Event(event) => {
                    self.handle.shared.counters.event(&event);
                    self.notices.tell(&event);
                }
                Effect::Yield => self.handle.shared.yielded.notify_waiters(),
            }
        }
        let phase = self.publish_view();
        answers.into_iter().for_each(|(reply, answer)| drop(reply.send(answer)));
        set(&self.handle.shared.poll_often, self.controller.wants_progress());
        self.notices.flush();
        if self.report_deadline() <= Instant::now() {
            self.waiting.retain(|_, reply| !reply.is_closed());
            self.report();
        }
        phase
    }

    fn commit(&mut self, commit: Commit) {
        let after = match &commit {
            Commit::Whole(metadata) | Commit::CatchUp { metadata, .. } => Ok(metadata.clone()),
            Commit::Delta(delta) => {
                let mut after = self.controller.metadata().map(|before| Metadata::clone(before)).unwrap_or_default();
                after.apply(delta).map(|()| Arc::new(after)).map_err(|error| error.to_string())
            }
        };
        let queued = after.and_then(|after| self.commits.try_send((commit, after)).map_err(|error| error.to_string()));
        if let Err(cause) = queued {
            tracing::error!("the controller steps down, as it cannot commit: {cause}");
            self.controller.handle_commit(CommitResult::Conflict, self.now());
        }
    }

    fn send(&mut self, broker: BrokerId, message: ToBroker) {
        let Some(session) = self.links.get(&broker).and_then(|link| link.session.as_ref()) else { return };
        // A closed session is about to be reported by its link, which is then already dialing.
        if let Err(mpsc::error::TrySendError::Full(_)) = session.try_send(message) {
            tracing::warn!("broker {broker} does not read its session, so it gets a new one");
            self.redial(broker);
        }
    }

    fn publish_view(&mut self) -> Phase {
        let metadata = self.controller.metadata().cloned();
        let stop = metadata.as_ref().and_then(|metadata| metadata.cluster.planned_stop.as_ref());
        let may_stop = stop.is_some_and(|stop| self.controller.may_stop(stop.broker));
        let phase = self.controller.phase();
        let fresh = View { phase: phase.clone(), metadata, brokers_needed: self.controller.brokers_needed(), may_stop };
        let version = |view: &View| view.metadata.as_ref().map(|metadata| metadata.version);
        self.report_is_stale |= self.handle.shared.view.send_if_modified(|view| {
            let changed = version(view) != version(&fresh)
                || (&view.phase, &view.brokers_needed, view.may_stop) != (&phase, &fresh.brokers_needed, may_stop);
            *view = fresh;
            changed
        });
        phase
    }

    fn report(&mut self) -> Arc<Report> {
        let started = Instant::now();
        let roll = self.handle.shared.roll.borrow().clone();
        let report = Arc::new(Report { roll, ..self.controller.report(self.now()) });
        if self.report_deadline() <= started {
            set(&self.handle.shared.report, report.clone());
            let pause = started.elapsed() * REPORT_TIME_SHARE;
            self.report_due = (started + pause.max(REPORT_INTERVAL), started + pause.max(IDLE_REPORT_INTERVAL));
            self.report_is_stale = false;
        }
        report
    }
}
