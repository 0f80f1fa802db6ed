//! A session's hold on its world, which the cores of one process pass among them.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use whyslow_guest::World;

/// Where a shared world is while no core has it.
pub type Shelf = Rc<Cell<Option<Box<dyn World>>>>;

pub struct Lent(Option<Box<dyn World>>);

impl Lent {
    pub fn new(world: Box<dyn World>) -> Self {
        Self(Some(world))
    }

    #[inline]
    pub fn take_from(&mut self, shelf: &Shelf) {
        self.0 = shelf.take();
    }

    #[inline]
    pub fn put_on(&mut self, shelf: &Shelf) {
        shelf.set(self.0.take());
    }
}

impl Deref for Lent {
    type Target = dyn World;

    #[inline]
    fn deref(&self) -> &Self::Target {
        self.0.as_deref().expect("the session has its world")
    }
}

impl DerefMut for Lent {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.0.as_deref_mut().expect("the session has its world")
    }
}
