//! The model of all that translated code does not model itself: the outer caches, and the heap.

use whyslow_machine::keeper::Model;
use whyslow_machine::runtime::{BatchModel, Misses, Record, Served};

use crate::heap::{Event, Heap};

/// Records that take about as long to charge as the host takes to fetch a line.
const AHEAD: usize = 12;

/// Each comes before the record at its position.
pub type Events = Vec<(usize, Event)>;

#[derive(Default)]
pub struct Batch {
    pub records: Vec<Record>,
    pub events: Events,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.records.len() + self.events.len()
    }

    pub fn append(&mut self, records: &[Record], events: &mut Events) {
        self.events.extend(events.drain(..).map(|(position, event)| (self.records.len() + position, event)));
        self.records.extend_from_slice(records);
    }
}

pub struct Behind {
    pub model: BatchModel,
    pub heap: Option<Box<Heap>>,
}

// SAFETY: the model owns the tables that it points to.
unsafe impl Send for Behind {}

#[inline]
fn charge(heap: &mut Heap, record: Record, misses: &Misses) {
    if record.site & Record::FETCH == 0 && misses.first_level > 0 {
        heap.miss(record.address, misses.last_level);
    }
}

impl Behind {
    /// Does what [`BatchModel::drain`] does, and follows the events.
    ///
    /// # Safety
    /// As for that.
    pub unsafe fn drain(&mut self, records: &[Record], events: &mut Events) -> u64 {
        let Some(heap) = &mut self.heap else {
            // SAFETY: the caller vouches for the sites.
            return unsafe { self.model.drain(records) };
        };
        let (mut events, mut position) = (events.drain(..), 0);
        let next_position = |events: &std::vec::Drain<(usize, Event)>| events.as_slice().first().map(|event| event.0);
        let mut due = next_position(&events);
        let watch = |record, misses: &Misses| {
            while due == Some(position) {
                events.next().into_iter().for_each(|(_, event)| heap.follow(event));
                due = next_position(&events);
            }
            if let Some(later) = records.get(position + 2 * AHEAD) {
                heap.expect(records[position + AHEAD].address, later.address);
            }
            charge(heap, record, misses);
            position += 1;
        };
        // SAFETY: the caller vouches for the sites, and the heap touches none.
        let stalls = unsafe { self.model.drain_watched(records, watch) };
        events.for_each(|(_, event)| heap.follow(event));
        stalls
    }

    /// # Safety
    /// As for [`BatchModel::access`].
    #[inline]
    pub unsafe fn access(&mut self, record: Record) -> Served {
        // SAFETY: the caller vouches for the site.
        unsafe {
            match &mut self.heap {
                None => self.model.access(record),
                Some(heap) => self.model.access_watched(record, |record, misses| charge(heap, record, misses)),
            }
        }
    }
}

impl Model for Behind {
    type Batch = Batch;

    fn take(&mut self, Batch { records, events }: &mut Batch) {
        // SAFETY: no tally moves, and none of its misses are touched, until `Core::drain` has settled the keeper.
        unsafe { self.drain(records, events) };
        records.clear();
    }
}
