//! Serves the page with full detail, to one user of a machine that many share.

mod api;
mod http;

use std::net::{Ipv4Addr, TcpListener};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;

use self::http::{Request, Response};
use crate::Index;

/// A browser opens six.
const MAX_CONNECTIONS: usize = 128;

/// A port on this machine's loopback address, and the secret that a request to it must carry.
pub struct Server {
    listener: TcpListener,
    token: String,
}

impl Server {
    /// Port zero is any that is free.
    pub fn bind(port: u16, token: String) -> std::io::Result<Server> {
        Ok(Server { listener: TcpListener::bind((Ipv4Addr::LOCALHOST, port))?, token })
    }

    /// The port that it has.
    pub fn port(&self) -> std::io::Result<u16> {
        Ok(self.listener.local_addr()?.port())
    }

    /// Answers until the process is stopped. Meanwhile it completes the index, and tells `indexed` how that went.
    pub fn serve(&self, index: &Index, indexed: impl FnOnce(Result<()>) + Send) -> Result<()> {
        let (page, connections) = (crate::html::served_page(index)?, AtomicUsize::new(0));
        let answer = |request: &Request| match self.refusal(request) {
            Some(refusal) => refusal,
            None if request.path == "/" => Response::ok("text/html; charset=utf-8", page.clone().into()),
            None => api::answer(index, request),
        };
        std::thread::scope(|scope| {
            scope.spawn(|| indexed(index.read_the_rest()));
            for stream in self.listener.incoming() {
                let Ok(stream) = stream else {
                    // Out of files, most likely, until a connection ends.
                    std::thread::sleep(Duration::from_millis(100));
                    continue;
                };
                if connections.load(Ordering::Relaxed) >= MAX_CONNECTIONS {
                    continue;
                }
                connections.fetch_add(1, Ordering::Relaxed);
                let converse = || {
                    // A browser that has gone away needs no answer.
                    let _ = http::converse(stream, answer);
                    connections.fetch_sub(1, Ordering::Relaxed);
                };
                if std::thread::Builder::new().spawn_scoped(scope, converse).is_err() {
                    connections.fetch_sub(1, Ordering::Relaxed);
                }
            }
        });
        Ok(())
    }

    /// The token is in the address and not in a cookie, which a browser would send to every port of
    /// localhost, other users' servers included.
    fn refusal(&self, request: &Request) -> Option<Response> {
        if !request.host.as_deref().is_some_and(is_local) {
            return Some(Response::refusal(
                "403 Forbidden",
                "Only the host `localhost` is served. Use `ssh -L`.",
            ));
        }
        if !request.parameter("token").is_some_and(|token| is_same(token.as_bytes(), self.token.as_bytes())) {
            let reason =
                "The token is missing or wrong. Open the whole address that `rankscope view` printed.";
            return Some(Response::refusal("403 Forbidden", reason));
        }
        (request.method != "GET").then(|| Response::refusal("405 Method Not Allowed", "Only GET is served."))
    }
}

/// Any other name is that of a site whose DNS was pointed here. The port is the laptop's, and can be any.
fn is_local(host: &str) -> bool {
    let has_port = |(_, port): &(&str, &str)| port.parse::<u16>().is_ok();
    let name = host.rsplit_once(':').filter(has_port).map_or(host, |(name, _)| name);
    ["localhost", "127.0.0.1", "[::1]"].iter().any(|it| name.eq_ignore_ascii_case(it))
}

/// Takes as long wherever the first difference is.
fn is_same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && a.iter().zip(b).fold(0, |all, (a, b)| std::hint::black_box(all | (a ^ b))) == 0
}
