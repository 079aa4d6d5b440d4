//! Who is answered: GET requests for localhost that carry the token.

use std::sync::Arc;

use axum::extract::{Query, Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use percent_encoding::percent_decode_str;
use serde::Deserialize;

/// The token is in the address and not in a cookie, which a browser would send to every port of
/// localhost, other users' servers included.
#[derive(Deserialize)]
struct Credentials {
    token: String,
}

/// Stands before every address. Whatever is refused also ends its connection.
pub async fn guard(State(token): State<Arc<str>>, request: Request, next: Next) -> Response {
    let mut response = match refusal(&request, &token) {
        Some(refusal) => refusal.into_response(),
        None => next.run(request).await,
    };
    // The address holds the token, so it must reach neither a cache nor another site.
    for (name, value) in [
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::CONNECTION, if response.status().is_success() { "keep-alive" } else { "close" }),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn refusal(request: &Request, token: &str) -> Option<(StatusCode, &'static str)> {
    let hosts = Vec::from_iter(request.headers().get_all(header::HOST));
    if !matches!(hosts[..], [host] if host.to_str().is_ok_and(is_local)) {
        return Some((StatusCode::FORBIDDEN, "Only the host `localhost` is served. Use `ssh -L`.\n"));
    }
    let credentials = Query::<Credentials>::try_from_uri(request.uri());
    if !credentials.is_ok_and(|given| is_same(given.token.as_bytes(), token.as_bytes())) {
        let reason = "The token is missing or wrong. Open the whole address that `rankscope view` printed.\n";
        return Some((StatusCode::FORBIDDEN, reason));
    }
    if request.method() != Method::GET {
        return Some((StatusCode::METHOD_NOT_ALLOWED, "Only GET is served.\n"));
    }
    // `Query` would put other characters in their place, and a search would be for those.
    let has_stray_bytes = percent_decode_str(request.uri().query()?).decode_utf8().is_err();
    has_stray_bytes.then_some((StatusCode::BAD_REQUEST, "The query is not UTF-8.\n"))
}

/// Any other name is that of a site whose DNS was pointed here. The port is the laptop's, and can be any.
fn is_local(host: &str) -> bool {
    let has_port = |(_, port): &(&str, &str)| port.parse::<u16>().is_ok();
    let name = host.rsplit_once(':').filter(has_port).map_or(host, |(name, _)| name);
    ["localhost", "127.0.0.1", "[::1]"].iter().any(|local| name.eq_ignore_ascii_case(local))
}

/// Takes as long wherever the first difference is.
fn is_same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && a.iter().zip(b).fold(0, |all, (a, b)| std::hint::black_box(all | (a ^ b))) == 0
}
