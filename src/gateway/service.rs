//! The gateway as a whole: its providers, its proxy, and the proof that it is this runner's.

use std::sync::Arc;

use hyper::{Method, StatusCode};
use serde_json::json;

use super::forward::{self, Account};
use super::lease::{Leases, new_token};
use super::proxy::Proxy;
use super::server::{self, Request, Response, Server};
use super::upstream::Upstream;
use crate::error::Result;
use crate::network::Acceptor;

/// Serves what comes through its acceptor, until it is dropped.
pub struct Gateway {
    server: Server,
    parts: Arc<Parts>,
}

struct Parts {
    accounts: Vec<Arc<Account>>,
    proxy: Arc<Proxy>,
    proof_path: String,
}

impl Gateway {
    pub fn start<'a>(upstreams: impl IntoIterator<Item = &'a Upstream>) -> Result<Self> {
        let mut accounts = Vec::<Arc<Account>>::new();
        for upstream in upstreams {
            if !accounts.iter().any(|account| account.upstream.is_same_account(upstream)) {
                let provider = upstream.provider()?;
                let upstream = upstream.clone();
                accounts.push(Arc::new(Account { upstream, provider, leases: Arc::default() }));
            }
        }
        let parts = Arc::new(Parts { accounts, proxy: Arc::default(), proof_path: format!("/health/{}", new_token()) });
        let of_server = parts.clone();
        Ok(Self { server: Server::new(move |request| of_server.clone().answer(request)), parts })
    }

    pub fn acceptor(&self) -> Acceptor {
        self.server.acceptor.clone()
    }

    /// A path for which no other gateway answers.
    pub fn proof_path(&self) -> &str {
        &self.parts.proof_path
    }

    pub fn proxy(&self) -> Arc<Proxy> {
        self.parts.proxy.clone()
    }

    /// A lease from here leads to `upstream`, and to no other.
    pub fn leases_of(&self, upstream: &Upstream) -> Arc<Leases> {
        let account = self.parts.accounts.iter().find(|account| account.upstream.is_same_account(upstream));
        account.expect("the gateway was started with it").leases.clone()
    }
}

impl Parts {
    async fn answer(self: Arc<Self>, request: Request) -> Response {
        // Only a request to a proxy names a host in its first line.
        if request.uri().host().is_some() {
            return self.proxy.answer(request).await;
        }
        if request.method() == Method::GET && ["/health", &self.proof_path].contains(&request.uri().path()) {
            return server::json(StatusCode::OK, &json!({"ok": true}));
        }
        forward::answer(&self.accounts, request).await
    }
}
