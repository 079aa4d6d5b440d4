//! The server in two halves: one beside the run, and one beside the browser. They speak HTTP/2 over the standard
//! streams of the first, which ssh carries.
//!
//! So the cluster has no open port, its sshd need not allow forwarding, and the far half ends with the connection.

use std::process::{ChildStdin, ChildStdout};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{Request, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use hyper::client::conn::http2::SendRequest;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};

use super::{Server, connections, pages, run};
use crate::index::Index;

/// What the far half prints before it speaks HTTP. A shell's start-up files may have printed anything before that.
const READY: &[u8] = b"rankscope view is ready\n";
/// A laptop that sleeps or changes its network closes nothing. Each half pings the other so often, and gives up on
/// an answer after as long again.
const PATIENCE: Duration = Duration::from_secs(30);

/// How a relay came to an end.
#[derive(Debug, PartialEq)]
pub enum Parting {
    /// The far half never began to serve.
    Unstarted,
    /// It ended, or fell silent.
    Lost,
}

/// The far half. It answers until its input ends or falls silent.
pub fn serve_on_stdio(index: Index, indexed: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
    let router = pages(index, indexed)?;
    Ok(run(async {
        answer(tokio::io::join(tokio::io::stdin(), tokio::io::stdout()), router, PATIENCE).await
    })??)
}

async fn answer(
    mut streams: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    patience: Duration,
) -> std::io::Result<()> {
    streams.write_all(READY).await?;
    streams.flush().await?;
    // Pings begin only once the other half has spoken.
    let mut streams = BufReader::new(streams);
    if tokio::time::timeout(2 * patience, streams.fill_buf()).await.is_ok() {
        let mut http = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
        http.timer(TokioTimer::new()).keep_alive_interval(patience).keep_alive_timeout(patience);
        // However it ends, nobody is left to tell.
        let _ = http.serve_connection(TokioIo::new(streams), TowerToHyperService::new(router)).await;
    }
    Ok(())
}

impl Server {
    /// The near half. It calls `ready` once the far one serves. The path `/TICKET` leads to the page, but only once,
    /// since whoever can list processes sees the address that a browser is started with.
    pub fn relay(
        self,
        (output, input): (ChildStdout, ChildStdin),
        ticket: &str,
        ready: impl FnOnce(),
    ) -> Result<Parting> {
        run(async {
            let mut output = BufReader::new(tokio::process::ChildStdout::from_std(output)?);
            let mut line = Vec::new();
            while !line.ends_with(READY) {
                line.clear();
                if output.read_until(b'\n', &mut line).await? == 0 {
                    return Ok(Parting::Unstarted);
                }
            }
            let streams = TokioIo::new(tokio::io::join(output, tokio::process::ChildStdin::from_std(input)?));
            let mut http = hyper::client::conn::http2::Builder::new(TokioExecutor::new());
            http.timer(TokioTimer::new()).keep_alive_interval(PATIENCE).keep_alive_timeout(PATIENCE);
            let Ok((sender, connection)) = http.keep_alive_while_idle(true).handshake(streams).await else {
                return Ok(Parting::Lost);
            };
            let entrance = Arc::new((format!("/?token={}", self.token), AtomicBool::new(false)));
            let router = self
                .guarded(Router::new().fallback(pass_on).with_state(sender))
                .route(&format!("/{ticket}"), get(admit).with_state(entrance));
            ready();
            tokio::select! {
                failure = connections::serve(self.listener, router, connections::LIMITS) => failure?,
                _ = connection => {}
            }
            Ok(Parting::Lost)
        })?
    }
}

async fn pass_on(State(mut sender): State<SendRequest<Body>>, uri: Uri) -> Response {
    let target = format!("http://localhost{}", uri.path_and_query().map_or("/", |it| it.as_str()));
    let answer = async { anyhow::Ok(sender.send_request(Request::get(target).body(Body::empty())?).await?) };
    match answer.await {
        Ok(response) => response.map(Body::new),
        Err(error) => {
            (StatusCode::BAD_GATEWAY, format!("The cluster does not answer: {error}\n")).into_response()
        }
    }
}

async fn admit(State(entrance): State<Arc<(String, AtomicBool)>>) -> Response {
    let (page, is_used) = &*entrance;
    match is_used.swap(true, Ordering::Relaxed) {
        false => Redirect::to(page).into_response(),
        true => (StatusCode::GONE, "This address works once. Open the one that `rankscope view` printed.\n")
            .into_response(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_far_half_ends_when_the_near_one_falls_silent() {
        // The preface and the empty settings with which a client begins, from RFC 9113.
        for said in [&b""[..], b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0"] {
            let ended = run(async {
                let (mut near, far) = tokio::io::duplex(1 << 16);
                near.write_all(said).await.unwrap();
                let answering = answer(far, Router::new(), Duration::from_millis(20));
                tokio::time::timeout(Duration::from_secs(60), answering).await
            });
            assert!(matches!(ended, Ok(Ok(Ok(())))));
        }
    }
}
