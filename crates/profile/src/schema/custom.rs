//! The section `custom`.

use prost::Message;

use super::column;
use crate::custom as model;

#[derive(Message)]
pub(super) struct Custom {
    #[prost(message, repeated, tag = "1")]
    fused: Vec<Fused>,
    #[prost(message, repeated, tag = "2")]
    scratchpads: Vec<Scratchpad>,
    #[prost(message, repeated, tag = "3")]
    accelerators: Vec<Accelerator>,
    #[prost(message, optional, tag = "4")]
    patterns: Option<Patterns>,
}

#[derive(Message)]
struct Fused {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(uint64, tag = "2")]
    uses: u64,
}

#[derive(Message)]
struct Scratchpad {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(uint64, tag = "2")]
    size: u64,
    #[prost(uint64, optional, tag = "3")]
    used: Option<u64>,
}

#[derive(Message)]
struct Accelerator {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(uint64, tag = "2")]
    calls: u64,
    #[prost(uint64, tag = "3")]
    cycles: u64,
    #[prost(uint64, tag = "4")]
    instructions: u64,
}

#[derive(Message)]
struct Patterns {
    #[prost(message, repeated, tag = "1")]
    ranked: Vec<Pattern>,
    #[prost(uint64, tag = "2")]
    saving: u64,
    #[prost(bool, tag = "3")]
    is_rough: bool,
}

#[derive(Message)]
struct Pattern {
    #[prost(string, tag = "1")]
    text: String,
    #[prost(string, tag = "2")]
    toml: String,
    #[prost(uint32, tag = "3")]
    operations: u32,
    #[prost(uint32, tag = "4")]
    inputs: u32,
    #[prost(uint32, tag = "5")]
    latency: u32,
    #[prost(uint64, tag = "6")]
    saving: u64,
    #[prost(uint64, tag = "7")]
    uses: u64,
    #[prost(message, repeated, tag = "8")]
    sites: Vec<Site>,
}

#[derive(Message)]
struct Site {
    #[prost(string, tag = "1")]
    function: String,
    #[prost(string, tag = "2")]
    file: String,
    #[prost(uint32, tag = "3")]
    line: u32,
    #[prost(uint64, tag = "4")]
    uses: u64,
}

/// Converts both ways between a message and the model's type of the same name, whose fields are alike but for `lists`.
macro_rules! mirror {
    ($name:ident { $($field:ident),* } $($list:ident),*) => {
        mirror!(model::$name => $name { $($field),* } $($list),*);
        mirror!($name => model::$name { $($field),* } $($list),*);
    };
    ($from:ty => $to:ty { $($field:ident),* } $($list:ident),*) => {
        impl From<&$from> for $to {
            fn from(other: &$from) -> Self {
                Self { $($field: other.$field.to_owned(),)* $($list: all(&other.$list),)* }
            }
        }
    };
}

mirror!(Scratchpad { name, size, used });
mirror!(Accelerator { name, calls, cycles, instructions });
mirror!(Site { function, file, line, uses });
mirror!(Pattern { text, toml, operations, inputs, latency, saving, uses } sites);
mirror!(Patterns { saving, is_rough } ranked);

fn all<'a, A, B: From<&'a A>>(rows: &'a [A]) -> Vec<B> {
    rows.iter().map(B::from).collect()
}

impl Custom {
    pub fn pack(custom: &model::Custom) -> Self {
        Self {
            fused: column(&custom.fused, |(name, uses)| Fused { name: name.clone(), uses: *uses }),
            scratchpads: all(&custom.scratchpads),
            accelerators: all(&custom.accelerators),
            patterns: custom.patterns.as_ref().map(Patterns::from),
        }
    }

    pub fn unpack(&self) -> model::Custom {
        model::Custom {
            fused: column(&self.fused, |fused| (fused.name.clone(), fused.uses)),
            scratchpads: all(&self.scratchpads),
            accelerators: all(&self.accelerators),
            patterns: self.patterns.as_ref().map(model::Patterns::from),
        }
    }
}
