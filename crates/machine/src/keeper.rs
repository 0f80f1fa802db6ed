//! Moves a model to a second thread while batches keep coming and nobody looks at it. The results are the same.

use std::mem::MaybeUninit;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};

/// So many batches must come in a row for a thread to be worth starting.
const LONG_ROW: usize = 16;
/// Batches that may wait for it. They bridge the time that either thread takes to wake.
const QUEUE: usize = 8;

/// What a [`Keeper`] keeps.
pub trait Model: Send + 'static {
    type Batch: Default + Send;

    /// Empties the batch.
    fn take(&mut self, batch: &mut Self::Batch);
}

struct Helper<M: Model> {
    full: SyncSender<M::Batch>,
    emptied: Receiver<M::Batch>,
    thread: JoinHandle<Option<Box<M>>>,
}

/// Either it has the model, or its helper has. A forked child may use it only if it was settled.
pub struct Keeper<M: Model> {
    model: Option<Box<M>>,
    helper: Option<Helper<M>>,
    /// Since it was last settled.
    batches: usize,
}

/// The first thread must be the one to hear of signals, since it decides when its guest does.
pub fn block_signals() {
    let mut all = MaybeUninit::uninit();
    // SAFETY: `sigfillset` initialises the set, and no old mask is asked for.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), std::ptr::null_mut());
    }
}

impl<M: Model> Keeper<M> {
    pub fn new(model: M) -> Self {
        Self { model: Some(Box::new(model)), helper: None, batches: 0 }
    }

    /// Panics unless it has been settled.
    pub fn model(&self) -> &M {
        self.model.as_ref().expect("the keeper is settled")
    }

    /// Waits for all batches to be taken. Afterwards no thread is left.
    pub fn settle(&mut self) -> &mut M {
        self.batches = 0;
        if let Some(Helper { full, thread, .. }) = self.helper.take() {
            drop(full);
            self.model = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
        self.model.as_mut().expect("the helper was given the model")
    }

    /// How many batches have come since it was last settled.
    pub fn row(&self) -> usize {
        self.batches
    }

    /// Goes on with a row that was settled only for a look, so that its thread need not be earned again.
    pub fn resume(&mut self, row: usize) {
        self.batches = row.min(LONG_ROW - 1);
    }

    /// Leaves an empty batch in its place, which may be another one.
    pub fn submit(&mut self, batch: &mut M::Batch) {
        self.batches += 1;
        if self.batches == LONG_ROW && thread::available_parallelism().is_ok_and(|cores| cores.get() > 1) {
            self.start_helper();
        }
        if let Some(model) = &mut self.model {
            return model.take(batch);
        }
        let helper = self.helper.as_ref().expect("the helper has the model");
        if helper.full.send(std::mem::replace(batch, helper.emptied.try_recv().unwrap_or_default())).is_err() {
            self.settle();
        }
    }

    /// Does nothing if the process may have no more threads.
    fn start_helper(&mut self) {
        let (full, batches) = mpsc::sync_channel::<M::Batch>(QUEUE);
        let ((give_back, emptied), (give, given)) = (mpsc::channel(), mpsc::channel::<Box<M>>());
        let keep = move || {
            block_signals();
            let mut model = given.recv().ok()?;
            for mut batch in batches {
                model.take(&mut batch);
                // Nobody wants it once the keeper is being settled.
                let _ = give_back.send(batch);
            }
            Some(model)
        };
        if let Ok(thread) = thread::Builder::new().spawn(keep) {
            self.model = self.model.take().and_then(|model| give.send(model).err()).map(|refused| refused.0);
            self.helper = Some(Helper { full, emptied, thread });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which thread took each batch.
    struct Takers(Vec<thread::ThreadId>);

    impl Model for Takers {
        type Batch = ();

        fn take(&mut self, (): &mut ()) {
            self.0.push(thread::current().id());
        }
    }

    #[test]
    fn a_resumed_row_goes_on_where_it_was_taken() {
        let mut keeper = Keeper::new(Takers(Vec::new()));
        (0..LONG_ROW).for_each(|_| keeper.submit(&mut ()));
        let row = keeper.row();
        keeper.settle();
        keeper.resume(row);
        keeper.submit(&mut ());
        keeper.settle();
        keeper.submit(&mut ());
        let is_here: Vec<_> =
            keeper.settle().0[LONG_ROW - 1..].iter().map(|&id| id == thread::current().id()).collect();
        let is_alone = thread::available_parallelism().unwrap().get() == 1;
        assert_eq!(is_here, [is_alone, is_alone, true]);
    }
}
