//! The thread that stores uploads. All that arrive during one commit share the next, so a busy server needs fewer.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Weak;
use std::sync::mpsc::Receiver;

use tokio::sync::{OwnedSemaphorePermit, oneshot};
use whyslow_fleet_store::Error;
use whyslow_fleet_upload::{Receipt, Upload};

use super::Server;

/// One request's uploads, and the memory that is set aside for them.
pub struct Waiting {
    pub uploads: Vec<Upload>,
    pub room: OwnedSemaphorePermit,
    pub answer: oneshot::Sender<Result<Vec<Receipt>, Error>>,
}

/// Ends with the server.
pub fn run(server: &Weak<Server>, queue: &Receiver<Waiting>) {
    while let (Ok(first), Some(server)) = (queue.recv(), server.upgrade()) {
        let waiting = [first].into_iter().chain(queue.try_iter()).collect();
        // A panic has been reported, and fails these requests alone.
        let _ = catch_unwind(AssertUnwindSafe(|| store(&server, waiting)));
    }
}

fn store(server: &Server, mut waiting: Vec<Waiting>) {
    let values = |upload: &Upload| upload.series.iter().map(|series| series.values.len() as u64).sum();
    let sizes: Vec<Vec<u64>> = waiting.iter().map(|it| it.uploads.iter().map(values).collect()).collect();
    let outcomes = server.store.ingest(waiting.iter_mut().map(|it| std::mem::take(&mut it.uploads)).collect());
    for ((Waiting { room, answer, .. }, sizes), outcome) in waiting.into_iter().zip(sizes).zip(outcomes) {
        match &outcome {
            Ok(receipts) => receipts.iter().zip(sizes).for_each(|(&it, values)| server.measures.ingested(it, values)),
            Err(error) => server.measures.store_failed(error),
        }
        drop(room);
        // The sender may have hung up.
        let _ = answer.send(outcome);
    }
}
