//! `/healthz` on a TCP address, for monitors that cannot use the socket. Nothing else is served there.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{net::TcpListener, sync::Semaphore};

use super::StartError;
use crate::api::{ApiState, routes, server};

const MAX_CONNECTIONS: usize = 32;
const CONNECTION_TIME: Duration = Duration::from_secs(5);

pub async fn listen(address: Option<SocketAddr>) -> Result<Option<TcpListener>, StartError> {
    let Some(address) = address else { return Ok(None) };
    TcpListener::bind(address)
        .await
        .map(Some)
        .map_err(|cause| StartError::Listen { place: address.to_string(), cause })
}

pub async fn serve(listener: TcpListener, daemon: Arc<ApiState>) {
    let (router, room) = (routes::health_only(daemon), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    while let Ok(permit) = room.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let service = TowerToHyperService::new(router.clone());
        let connection =
            server::http(CONNECTION_TIME).keep_alive(false).serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            let _ = tokio::time::timeout(CONNECTION_TIME, connection).await;
            drop(permit);
        });
    }
}
