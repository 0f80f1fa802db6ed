//! Lets uploads in no faster than memory allows: as they arrive, as they are decoded, and as they wait for the store.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::extract::{ConnectInfo, Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use bytesize::ByteSize;
use futures::StreamExt;
use governor::{DefaultKeyedRateLimiter, Quota};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::timeout;
use whyslow_fleet_upload::{Receipt, Upload, limits};

use super::writer::Waiting;
use super::{Refusal, Server};

const ARRIVED_BYTES: usize = 256 << 20;
const DECODERS: usize = 2;
const DECODED_BYTES: usize = 256 << 20;
const BODY_WITHIN: Duration = Duration::from_secs(60);
const STORED_WITHIN: Duration = Duration::from_secs(45);

pub struct Intake {
    rate: NonZeroU32,
    senders: DefaultKeyedRateLimiter<IpAddr>,
    arrived: Arc<Semaphore>,
    decoders: Arc<Semaphore>,
    decoded: Arc<Semaphore>,
}

impl Intake {
    pub fn new(rate: NonZeroU32) -> Self {
        let [arrived, decoders, decoded] = [ARRIVED_BYTES, DECODERS, DECODED_BYTES].map(Semaphore::new).map(Arc::new);
        Self { rate, senders: DefaultKeyedRateLimiter::keyed(Quota::per_second(rate)), arrived, decoders, decoded }
    }

    pub fn forget_idle_senders(&self) {
        self.senders.retain_recent();
    }

    async fn receive(
        &self,
        sender: IpAddr,
        body: &mut BodyDataStream,
    ) -> Result<(Vec<u8>, OwnedSemaphorePermit), Refusal> {
        let busy = |cause: String| Refusal::new(StatusCode::TOO_MANY_REQUESTS, cause);
        if self.senders.check_key(&sender).is_err() {
            return Err(busy(format!(
                "{sender} sends more than {} uploads a second; slow down, or raise --max-rate",
                self.rate
            )));
        }
        let room = |bytes: usize| {
            let permit = self.arrived.clone().try_acquire_many_owned(bytes as u32);
            permit.map_err(|_| busy("uploads arrive faster than this server can store them; try again".to_owned()))
        };
        let (mut bytes, mut held) = (Vec::new(), room(16 << 10)?);
        loop {
            if (bytes.len() as u64).saturating_add(HttpBody::size_hint(body).lower()) > limits::SENT_BYTES as u64 {
                let most = ByteSize(limits::SENT_BYTES as u64);
                let cause = format_args!("an upload may have {most} at most; send shorter or fewer profiles at a time");
                return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, cause));
            }
            let Some(chunk) = body.next().await else { return Ok((bytes, held)) };
            let chunk = chunk.map_err(|cause| {
                Refusal::new(StatusCode::REQUEST_TIMEOUT, format_args!("the upload broke off: {cause}"))
            })?;
            held.merge(room(chunk.len())?);
            bytes.extend_from_slice(&chunk);
        }
    }
}

/// Reads the whole body, within the limits.
pub async fn admit(
    State(server): State<Arc<Server>>,
    ConnectInfo(sender): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let mut body = body.into_data_stream();
    let received = timeout(BODY_WITHIN, server.intake.receive(sender.ip(), &mut body)).await;
    let slow = |_| Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, "the upload took more than a minute to arrive"));
    let (bytes, _held) = received.unwrap_or_else(slow).map_err(|refusal| refusal.unread(Body::new(body)))?;
    Ok(next.run(Request::from_parts(head, bytes.into())).await)
}

fn memory(upload: &Upload) -> usize {
    let text: usize = upload.strings.iter().map(|text| text.len() + 40).sum();
    let series: usize = upload.series.iter().map(|series| 200 + 16 * series.values.len()).sum();
    1000 + text + series + 32 * upload.callers.len()
}

impl Server {
    /// Runs `decode` on a thread that may block, and stores all that it gives, durably and once.
    pub async fn ingest(
        self: &Arc<Self>,
        decode: impl FnOnce() -> Result<Vec<Upload>, Refusal> + Send + 'static,
    ) -> Result<Vec<Receipt>, Refusal> {
        let work = async {
            let decoder = self.intake.decoders.clone().acquire_owned().await.map_err(Refusal::internal)?;
            // The permit travels with the work, which goes on if the sender hangs up.
            let checked = move |_: &_| {
                let uploads = decode()?;
                // The writer holds labels several times over.
                let bytes = 4 * Upload::check_all(&uploads)? + uploads.iter().map(memory).sum::<usize>();
                Ok((uploads, bytes.min(DECODED_BYTES), decoder))
            };
            let (uploads, bytes, decoder) = self.at_once(checked).await?;
            let room = self.intake.decoded.clone().acquire_many_owned(bytes as u32).await.map_err(Refusal::internal)?;
            drop(decoder);
            let (answer, outcome) = oneshot::channel();
            self.writer.send(Waiting { uploads, room, answer }).map_err(Refusal::internal)?;
            Ok(outcome.await.map_err(Refusal::internal)??)
        };
        let slow = "the store is too slow to say whether it has the upload; it is safe to send it again";
        timeout(STORED_WITHIN, work).await.map_err(|_| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, slow))?
    }
}
