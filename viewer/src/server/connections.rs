//! Accepts connections, within limits. Other users can reach the port, and `axum::serve` has no settings for that.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

#[derive(Clone, Copy)]
pub struct Limits {
    connections: usize,
    request_bytes: usize,
    /// How long a connection may take to bring its next request, or to take an answer.
    patience: Duration,
}

/// A browser opens six connections, and sends along the cookies of other services on localhost.
pub const LIMITS: Limits =
    Limits { connections: 128, request_bytes: 64 << 10, patience: Duration::from_secs(30) };

/// Returns only if it cannot start.
pub async fn serve(listener: std::net::TcpListener, router: Router, limits: Limits) -> std::io::Result<()> {
    listener.set_nonblocking(true)?;
    // Each connection inherits these.
    let socket = socket2::SockRef::from(&listener);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_user_timeout(Some(limits.patience))?;
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(limits.patience);
    http.max_buf_size(limits.request_bytes).half_close(true);
    let free = Arc::new(Semaphore::new(limits.connections));

    let listener = TcpListener::from_std(listener)?;
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of files, most likely, until a connection ends.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let Ok(permit) = free.clone().try_acquire_owned() else { continue };
        let connection =
            http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
        tokio::spawn(async move {
            // A browser that has gone away needs no answer.
            let _ = connection.await;
            drop(permit);
        });
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{SocketAddr, TcpStream};

    use super::*;

    const REQUEST: &str = "GET / HTTP/1.1\r\n\r\n";

    fn start(limits: Limits) -> SocketAddr {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        std::thread::spawn(move || {
            super::super::run(serve(listener, Router::new().fallback("answer"), limits))
        });
        address
    }

    fn send(address: SocketAddr, request: &str) -> TcpStream {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        // The server may already have closed it.
        let _ = stream.write_all(request.as_bytes());
        stream
    }

    /// `None` if the server closes the connection without one.
    fn status(mut stream: &TcpStream) -> Option<u32> {
        let mut line = [0; 12];
        match stream.read_exact(&mut line) {
            Ok(()) => Some(String::from_utf8_lossy(&line[9..]).parse().unwrap()),
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => panic!("it is still open"),
            Err(_) => None,
        }
    }

    #[test]
    fn a_request_that_is_too_long_is_refused() {
        let address = start(LIMITS);
        let with_cookie =
            |bytes| send(address, &format!("GET / HTTP/1.1\r\nCookie: {}\r\n\r\n", "a".repeat(bytes)));
        assert_eq!(status(&with_cookie(60 << 10)), Some(200));
        assert_eq!(status(&with_cookie(200 << 10)), Some(431));
    }

    #[test]
    fn a_connection_beyond_the_limit_is_closed() {
        let address = start(LIMITS);
        let open = Vec::from_iter((0..LIMITS.connections).map(|_| send(address, REQUEST)));
        assert!(open.iter().all(|stream| status(stream) == Some(200)));
        assert_eq!(status(&send(address, REQUEST)), None);
    }

    #[test]
    fn a_connection_that_stalls_or_idles_gives_up_its_place() {
        let address = start(Limits { connections: 1, patience: Duration::from_secs(1), ..LIMITS });
        for stalled in ["", "GET / HT"] {
            assert_eq!(status(&send(address, stalled)), None);
        }
        let mut answer = String::new();
        send(address, REQUEST).read_to_string(&mut answer).unwrap();
        assert!(answer.ends_with("answer"));
    }
}
