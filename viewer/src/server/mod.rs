//! Serves the page with full detail, to one user of a machine that many share.

mod api;
mod connections;
mod guard;

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use anyhow::Result;
use axum::body::Bytes;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::response::Html;
use axum::routing::get;

use crate::html::served_page;
use crate::index::Index;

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
    pub fn serve(self, index: Index, indexed: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        let page = Html(Bytes::from(served_page(&index)?));
        let index = Arc::new(index);
        let router = api::routes()
            .route("/", get(page))
            .fallback((StatusCode::NOT_FOUND, "There is no such page.\n"))
            .layer(from_fn_with_state(Arc::<str>::from(self.token), guard::guard))
            .with_state(index.clone());
        std::thread::Builder::new().spawn(move || indexed(index.read_the_rest()))?;
        Ok(connections::serve(self.listener, router, connections::LIMITS)?)
    }
}
