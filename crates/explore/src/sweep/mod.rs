//! The parts of a sweep that know nothing of the engine: the space of machines, the cost formula, the journal from
//! which a sweep resumes, and the processes that run its points.

mod cost;
mod formula;
mod journal;
mod pool;
mod space;
mod space_file;
mod values;

pub use cost::{Cost, has_key};
pub use journal::{Journal, Totals, stamp};
pub use pool::{Ending, Pool};
pub use space::{Draws, Kind, MAX_POINTS, Parameter, Space};
pub use space_file::SpaceFile;
