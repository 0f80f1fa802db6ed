//! pprof's `profile.proto`.

mod fields;
mod places;
mod read;
mod schema;
mod write;

pub use fields::is_pprof;
pub use read::read;
pub use write::write_pprof;
