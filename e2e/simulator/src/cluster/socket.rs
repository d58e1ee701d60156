//! A connection as a task sees it.

use std::collections::BTreeMap;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;

use super::env::{Env, Node};
use super::network::{self, Body, Link, Packet};

/// Apart from the numbers that operators give their links.
const FIRST_LINK: u64 = 1 << 40;

enum Outgoing {
    Dial(Node, mpsc::UnboundedSender<Body>, Body),
    Send(Body),
    Close,
}

/// What tasks have sent during the last step.
#[derive(Clone, Default)]
pub struct Sent(Arc<Mutex<Queue>>);

#[derive(Default)]
struct Queue {
    outgoing: Vec<((Node, u64), Outgoing)>,
    dialled: u64,
}

impl Sent {
    pub fn dial(&self, local: Node, peer: Node, greeting: Body) -> Socket {
        let (mut queue, (sender, inbox)) = (self.0.lock(), mpsc::unbounded_channel());
        queue.dialled += 1;
        let end = (local, FIRST_LINK + queue.dialled);
        queue.outgoing.push((end, Outgoing::Dial(peer, sender, greeting)));
        Socket { end, sent: self.clone(), inbox, unread: Bytes::new() }
    }
}

pub struct Socket {
    end: (Node, u64),
    sent: Sent,
    inbox: mpsc::UnboundedReceiver<Body>,
    unread: Bytes,
}

impl Socket {
    pub fn send(&self, body: Body) {
        self.sent.0.lock().outgoing.push((self.end, Outgoing::Send(body)));
    }

    /// None once the connection is closed or refused.
    pub async fn receive(&mut self) -> Option<Body> {
        self.inbox.recv().await
    }

    pub fn is_closed(&self) -> bool {
        self.inbox.is_closed()
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.sent.0.lock().outgoing.push((self.end, Outgoing::Close));
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            match ready!(self.inbox.poll_recv(context)) {
                Some(Body::Bytes(bytes)) => self.unread = bytes,
                Some(_) => {}
                None => return Poll::Ready(Ok(())),
            }
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.send(Body::Bytes(Bytes::copy_from_slice(bytes)));
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// The kernels' side of all sockets.
#[derive(Default)]
pub struct Sockets {
    pub sent: Sent,
    open: BTreeMap<(Node, u64), (Link, mpsc::UnboundedSender<Body>)>,
}

impl Sockets {
    /// Puts what tasks have sent on the network.
    pub fn transmit(&mut self, env: &mut Env) {
        for (end, outgoing) in self.sent.0.lock().outgoing.drain(..) {
            match outgoing {
                Outgoing::Dial(peer, inbox, greeting) => {
                    let mut link = Link::new(env, end.1, end.0, peer);
                    link.send(env, greeting);
                    self.open.insert(end, (link, inbox));
                }
                Outgoing::Send(body) => {
                    if let Some((link, _)) = self.open.get_mut(&end) {
                        link.send(env, body);
                    }
                }
                Outgoing::Close => self.open.remove(&end).into_iter().for_each(|(link, _)| link.close(env)),
            }
        }
    }

    pub fn discard_unsent(&mut self) {
        self.sent.0.lock().outgoing.retain(|(_, outgoing)| !matches!(outgoing, Outgoing::Send(_)));
    }

    pub fn accept(&mut self, env: &Env, packet: &Packet) -> Socket {
        let (end, (sender, inbox)) = ((packet.to, packet.link), mpsc::unbounded_channel());
        self.open.insert(end, (Link::accept(env, packet), sender));
        Socket { end, sent: self.sent.clone(), inbox, unread: Bytes::new() }
    }

    pub fn deliver(&mut self, env: &mut Env, packet: Packet) {
        let end = (packet.to, packet.link);
        match self.open.get(&end) {
            Some(_) if matches!(packet.body, Body::Closed | Body::Refused) => drop(self.open.remove(&end)),
            Some((_, inbox)) => drop(inbox.send(packet.body)),
            None => network::reset(env, &packet),
        }
    }

    /// A machine without power tells nobody.
    pub fn forget(&mut self, node: Node) {
        self.open.retain(|(local, _), _| *local != node);
    }
}
