//! Measures this node's clock against another's, with UDP packets of a fixed size.
//!
//! Agents form a tree, and each pings its parent throughout the run. They use plain blocking
//! threads, since every layer between the packet and the clock widens the bound.

mod meeting;
mod packet;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
pub use meeting::Meeting;
use rankscope_spool::clock::now_ns;
use rankscope_trace::clock::ping_parent;
use rankscope_trace::{NodeTime, Ping};

use self::meeting::Card;
use self::packet::{Packet, Secret};

const BURST: usize = 12;
const PATIENCE: Duration = Duration::from_millis(50);

/// The thread that pings this agent's parent.
pub struct Pinger {
    stop: Sender<()>,
    thread: JoinHandle<()>,
}

impl Pinger {
    /// Pings once more, so that the end of the run is covered, and stops.
    pub fn finish(self) {
        drop(self.stop);
        let _ = self.thread.join();
    }
}

/// Answers other agents' pings from now on, and sends the results of this one's own to `results`.
pub fn start(meeting: &Meeting, host: &str, results: Sender<Ping>) -> Result<Pinger> {
    let (secret, index) = (meeting.secret()?, meeting.index);
    let listeners = bind()?;
    meeting.announce(host, &listeners.iter().map(UdpSocket::local_addr).collect::<Result<Vec<_>, _>>()?)?;
    for listener in listeners {
        thread::spawn(move || answer(&listener, secret, index));
    }

    let sockets = bind()?;
    sockets.iter().try_for_each(|socket| socket.set_read_timeout(Some(PATIENCE)))?;
    let (meeting, (stop, stopped)) = (meeting.clone(), mpsc::channel());
    let thread = thread::spawn(move || {
        let Some(parent) = ping_parent(index) else { return };
        let mut caller = Caller { sockets, secret, parent, card: None, address: None };
        let (began, mut is_last) = (Instant::now(), false);
        loop {
            caller.card = caller.card.take().or_else(|| meeting.card(parent));
            caller.burst().map(|ping| results.send(ping));
            if is_last {
                return;
            }
            // Often at first, for short jobs; then rarely enough that days of pings stay small.
            let period = (began.elapsed() / 100).clamp(Duration::from_millis(50), Duration::from_secs(4));
            is_last = stopped.recv_timeout(period) != Err(RecvTimeoutError::Timeout);
        }
    });
    Ok(Pinger { stop, thread })
}

/// A socket for each version of IP that this node has. One for both would depend on `net.ipv6.bindv6only`.
fn bind() -> Result<Vec<UdpSocket>> {
    let [four, six] = [IpAddr::from(Ipv4Addr::UNSPECIFIED), Ipv6Addr::UNSPECIFIED.into()]
        .map(|any| UdpSocket::bind((any, 0)));
    Ok(if six.is_ok() { four.into_iter().chain(six).collect() } else { vec![four?] })
}

fn answer(socket: &UdpSocket, secret: Secret, index: u32) {
    let mut bytes = [0; Packet::BYTES + 1];
    loop {
        let Ok((length, from)) = socket.recv_from(&mut bytes) else { continue };
        let arrived_ns = now_ns();
        // An address may lead to another agent than was meant, as those of container bridges do.
        if let Some(ping) =
            Packet::read(&bytes[..length], secret).filter(|it| it.agent == index && it.arrived_ns == 0)
        {
            let _ = socket.send_to(&Packet { arrived_ns, answered_ns: now_ns(), ..ping }.write(secret), from);
        }
    }
}

struct Caller {
    sockets: Vec<UdpSocket>,
    secret: Secret,
    parent: u32,
    card: Option<Card>,
    /// The parent's address that answered first.
    address: Option<SocketAddr>,
}

impl Caller {
    /// The quickest packet each way.
    fn burst(&mut self) -> Option<Ping> {
        let pings: Vec<Ping> = (0..BURST).map_while(|_| self.exchange()).collect();
        let out = pings.iter().min_by_key(|ping| ping.arrived - ping.sent)?;
        let back = pings.iter().min_by_key(|ping| ping.returned - ping.answered)?;
        Some(Ping { answered: back.answered, returned: back.returned, ..out.clone() })
    }

    fn exchange(&mut self) -> Option<Ping> {
        let known = self.address.take();
        let addresses = if known.is_some() { known.as_slice() } else { &self.card.as_ref()?.addresses };
        let (ping, from) = self.sockets.iter().find_map(|socket| self.exchange_on(socket, addresses))?;
        self.address = Some(from);
        Some(ping)
    }

    /// Tries those of the addresses that this socket can reach. Returns the first answer, and where it came from.
    fn exchange_on(&self, socket: &UdpSocket, addresses: &[SocketAddr]) -> Option<(Ping, SocketAddr)> {
        let (card, is_ipv4) = (self.card.as_ref()?, socket.local_addr().ok()?.is_ipv4());
        let sent_ns = now_ns();
        let request =
            Packet { agent: self.parent, sent_ns, arrived_ns: 0, answered_ns: 0 }.write(self.secret);
        let own = addresses.iter().filter(|address| address.is_ipv4() == is_ipv4);
        if own.filter(|address| socket.send_to(&request, address).is_ok()).count() == 0 {
            return None;
        }
        let mut bytes = [0; Packet::BYTES + 1];
        while now_ns() - sent_ns < PATIENCE.as_nanos() as u64 {
            let (length, from) = socket.recv_from(&mut bytes).ok()?;
            let returned_ns = now_ns();
            if let Some(reply) = Packet::read(&bytes[..length], self.secret)
                .filter(|it| it.sent_ns == sent_ns && it.arrived_ns > 0)
            {
                let [sent, arrived, answered, returned] =
                    [sent_ns, reply.arrived_ns, reply.answered_ns, returned_ns].map(NodeTime::from_ns);
                return Some((Ping { peer: card.host.clone(), sent, arrived, answered, returned }, from));
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn caller(port: u16, secret: Secret, parent: u32) -> Caller {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let card = Card { host: "parent".into(), addresses: vec![(Ipv4Addr::LOCALHOST, port).into()] };
        Caller { sockets: vec![socket], secret, parent, card: Some(card), address: None }
    }

    #[test]
    fn only_a_ping_with_the_secret_and_the_right_agent_is_answered() {
        let listener = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        thread::spawn(move || answer(&listener, [7; 16], 3));

        let (mut stranger, mut misdirected) = (caller(port, [8; 16], 3), caller(port, [7; 16], 4));
        assert_eq!((stranger.burst(), misdirected.burst()), (None, None));
        let mut friend = caller(port, [7; 16], 3);
        let ping = (0..200).find_map(|_| friend.burst()).unwrap();
        // Both ends read the same clock here, so the true offset of zero must lie within the bounds.
        assert!(ping.sent < ping.arrived && ping.answered < ping.returned);
        // The listener answers in order, so anything meant for the others would have come by now.
        for ignored in [stranger, misdirected] {
            assert!(ignored.sockets[0].recv(&mut [0; 64]).is_err());
        }
    }
}
