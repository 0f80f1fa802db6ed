//! What whyslow's own clients send to a fleet server, and the client that sends it.
//!
//! An [`Upload`] is stored whole or not at all, and once however often it is sent. Build it with [`UploadBuilder`],
//! [encode](Upload::encode) it once, and send those same bytes until the server has taken them.

#![warn(missing_docs)]

mod builder;
mod client;
mod upload;

pub use builder::{UploadBuilder, is_gauge};
pub use client::{Client, Failure, MARK, Receipt};
pub use upload::{Defect, Labels, Series, Upload, check_label, limits};
