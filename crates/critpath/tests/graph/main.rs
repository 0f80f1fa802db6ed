//! The graph on streams whose answers can be worked out on paper.

mod accounts;
mod arithmetic;
mod hindsight;
mod in_order;
mod lanes;
mod mechanisms;
mod predictor;
mod stream;
