//! As much of HTTP/1.1 as one page needs: GET, on connections that stay open.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

/// The most that a request may take. Other services on localhost leave cookies that come along.
const MAX_REQUEST_BYTES: usize = 64 << 10;
/// How long a connection may take to bring its next request, or to take an answer.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Request {
    pub method: String,
    pub path: String,
    query: String,
    /// `None` unless there is exactly one.
    pub host: Option<String>,
}

impl Request {
    /// A parameter of the query, decoded.
    pub fn parameter(&self, name: &str) -> Option<String> {
        let value = self.query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?;
        let value = value.replace('+', " ");
        let mut parts = value.split('%');
        let mut bytes = parts.next()?.as_bytes().to_vec();
        for part in parts {
            bytes.push(u8::from_str_radix(part.get(..2)?, 16).ok()?);
            bytes.extend(part.get(2..)?.bytes());
        }
        String::from_utf8(bytes).ok()
    }
}

pub struct Response {
    pub status: &'static str,
    pub content_type: &'static str,
    pub body: Vec<u8>,
}

impl Response {
    pub fn ok(content_type: &'static str, body: Vec<u8>) -> Response {
        Response { status: "200 OK", content_type, body }
    }

    pub fn refusal(status: &'static str, reason: &str) -> Response {
        Response { status, content_type: "text/plain; charset=utf-8", body: format!("{reason}\n").into() }
    }

    fn write(&self, stream: &mut TcpStream, is_last: bool) -> std::io::Result<()> {
        // The address holds the token, so it must reach neither a cache nor another site.
        let head = format!(
            "HTTP/1.1 {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nConnection: {}\r\nCache-Control: no-store\r\n\
             Referrer-Policy: no-referrer\r\nX-Content-Type-Options: nosniff\r\nX-Frame-Options: DENY\r\n\r\n",
            self.status,
            self.content_type,
            self.body.len(),
            if is_last { "close" } else { "keep-alive" }
        );
        stream.write_all(&[head.as_bytes(), &self.body].concat())
    }
}

/// Answers requests until the other side leaves or one is refused.
pub fn converse(mut stream: TcpStream, answer: impl Fn(&Request) -> Response) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    stream.set_write_timeout(Some(PATIENCE))?;
    let mut received = Vec::new();
    while let Some(request) = read(&mut stream, &mut received)? {
        let response = request.map_or_else(|refusal| refusal, |request| answer(&request));
        let is_last = response.status != "200 OK";
        response.write(&mut stream, is_last)?;
        if is_last {
            break;
        }
    }
    Ok(())
}

fn read(
    stream: &mut TcpStream,
    received: &mut Vec<u8>,
) -> std::io::Result<Option<Result<Request, Response>>> {
    let (deadline, mut buffer) = (Instant::now() + PATIENCE, [0; 8192]);
    loop {
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut parsed = httparse::Request::new(&mut headers);
        match parsed.parse(received) {
            Ok(httparse::Status::Complete(length)) => {
                let target = parsed.path.unwrap_or_default();
                let (path, query) = target.split_once('?').unwrap_or((target, ""));
                let mut hosts = parsed.headers.iter().filter(|it| it.name.eq_ignore_ascii_case("host"));
                let host = hosts.next().filter(|_| hosts.next().is_none());
                let request = Request {
                    method: parsed.method.unwrap_or_default().into(),
                    path: path.into(),
                    query: query.into(),
                    host: host.map(|it| String::from_utf8_lossy(it.value).into()),
                };
                received.drain(..length);
                return Ok(Some(Ok(request)));
            }
            Ok(httparse::Status::Partial) if received.len() < MAX_REQUEST_BYTES => {}
            _ => {
                return Ok(Some(Err(Response::refusal(
                    "400 Bad Request",
                    "This is not HTTP, or is too long.",
                ))));
            }
        }
        // A timeout of zero is an error, which ends the connection as it should.
        stream.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        match stream.read(&mut buffer)? {
            0 => return Ok(None),
            length => received.extend(&buffer[..length]),
        }
    }
}
