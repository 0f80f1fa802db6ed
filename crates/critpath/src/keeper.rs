//! Has a second thread keep the books during a long window, while the first goes on linking. The results are the same.

use std::mem::MaybeUninit;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};

use crate::books::{Books, Linked};

/// A window must have had this many batches for a thread to be worth starting.
const LONG_WINDOW: usize = 64;
/// Batches that may wait for it. They bridge the time that either thread takes to wake.
const QUEUE: usize = 8;

/// The first thread must be the one to hear of signals, since it decides when its guest does.
fn block_signals() {
    let mut all = MaybeUninit::uninit();
    // SAFETY: `sigfillset` initialises the set, and no old mask is asked for.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), std::ptr::null_mut());
    }
}

struct Helper {
    full: SyncSender<Linked>,
    emptied: Receiver<Linked>,
    thread: JoinHandle<Option<Box<Books>>>,
}

/// Either it has the books, or its helper has.
pub struct Keeper {
    books: Option<Box<Books>>,
    helper: Option<Helper>,
    /// Since the books were last looked at.
    batches: usize,
}

impl Keeper {
    pub fn new(books: Books) -> Self {
        Self { books: Some(Box::new(books)), helper: None, batches: 0 }
    }

    /// Panics within a long window.
    pub fn books(&self) -> &Books {
        self.books.as_ref().expect("the window has ended")
    }

    /// Waits for all batches to be evaluated. Afterwards no thread is left.
    pub fn settle(&mut self) -> &mut Books {
        self.batches = 0;
        if let Some(Helper { full, thread, .. }) = self.helper.take() {
            drop(full);
            self.books = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
        self.books.as_mut().expect("the helper was given the books")
    }

    /// Empties a batch that others will follow.
    pub fn submit(&mut self, linked: &mut Linked) {
        self.batches += 1;
        if self.batches == LONG_WINDOW && thread::available_parallelism().is_ok_and(|cores| cores.get() > 1) {
            self.start_helper();
        }
        if let Some(books) = &mut self.books {
            return books.evaluate(linked, false);
        }
        let helper = self.helper.as_ref().expect("the helper has the books");
        let Linked { nodes, visits, .. } = helper.emptied.try_recv().unwrap_or_default();
        let next = Linked { nodes, visits, ..*linked };
        if helper.full.send(std::mem::replace(linked, next)).is_err() {
            self.settle();
        }
    }

    /// Does nothing if the process may have no more threads.
    fn start_helper(&mut self) {
        let (full, batches) = mpsc::sync_channel::<Linked>(QUEUE);
        let ((give_back, emptied), (give, given)) = (mpsc::channel(), mpsc::channel::<Box<Books>>());
        let keep = move || {
            block_signals();
            let mut books = given.recv().ok()?;
            for mut linked in batches {
                books.evaluate(&mut linked, false);
                // Nobody wants it once the window has ended.
                let _ = give_back.send(linked);
            }
            Some(books)
        };
        if let Ok(thread) = thread::Builder::new().spawn(keep) {
            self.books = self.books.take().and_then(|books| give.send(books).err()).map(|refused| refused.0);
            self.helper = Some(Helper { full, emptied, thread });
        }
    }
}
