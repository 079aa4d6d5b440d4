//! Serves the page with full detail, to one user of a machine that many share.

mod api;
mod connections;
mod guard;
mod relay;

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::body::Bytes;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::response::Html;
use axum::routing::get;

pub use self::relay::{Parting, serve_on_stdio};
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
        let router = self.guarded(pages(index, indexed)?);
        Ok(run(connections::serve(self.listener, router, connections::LIMITS))??)
    }

    fn guarded(&self, router: Router) -> Router {
        router.layer(from_fn_with_state(Arc::<str>::from(&*self.token), guard::guard))
    }
}

/// All that there is to ask for, with no guard. It begins to complete the index.
fn pages(index: Index, indexed: impl FnOnce(Result<()>) + Send + 'static) -> Result<Router> {
    let page = Html(Bytes::from(served_page(&index)?));
    let index = Arc::new(index);
    let router = api::routes()
        .route("/", get(page))
        .fallback((StatusCode::NOT_FOUND, "There is no such page.\n"))
        .with_state(index.clone());
    std::thread::Builder::new().spawn(move || indexed(index.read_the_rest()))?;
    Ok(router)
}

/// Does not wait for what the task leaves behind, such as an answer that nobody wants any more.
fn run<T>(task: impl Future<Output = T>) -> std::io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
    let result = runtime.block_on(task);
    runtime.shutdown_background();
    Ok(result)
}
