//! What the command lines of `whyslow` and `whyslow-fleet` share: the rule that every command has an example, and the
//! [`Outline`] by which one program's completions and manual cover the other.

mod examples;
mod outline;

pub use examples::faulty_examples;
pub use outline::Outline;
