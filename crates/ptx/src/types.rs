//! Fundamental types and state spaces.

macro_rules! types {
    ($($variant:ident $name:literal $bytes:literal,)*) => {
        /// A fundamental type.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Type { $($variant,)* }

        impl Type {
            /// The type of this name, which has no dot.
            pub fn named(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)* _ => None }
            }

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The size in memory. A predicate counts as one byte.
            pub fn bytes(self) -> usize {
                match self { $(Self::$variant => $bytes,)* }
            }
        }
    };
}

types! {
    Pred "pred" 1,
    B8 "b8" 1, B16 "b16" 2, B32 "b32" 4, B64 "b64" 8, B128 "b128" 16,
    U8 "u8" 1, U16 "u16" 2, U32 "u32" 4, U64 "u64" 8, U16x2 "u16x2" 4,
    S8 "s8" 1, S16 "s16" 2, S32 "s32" 4, S64 "s64" 8, S16x2 "s16x2" 4,
    F16 "f16" 2, F16x2 "f16x2" 4, Bf16 "bf16" 2, Bf16x2 "bf16x2" 4, Tf32 "tf32" 4, F32 "f32" 4, F64 "f64" 8,
    Texref "texref" 8, Samplerref "samplerref" 8, Surfref "surfref" 8,
}

impl Type {
    pub fn is_signed(self) -> bool {
        matches!(self, Self::S8 | Self::S16 | Self::S32 | Self::S64 | Self::S16x2)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F16x2 | Self::Bf16 | Self::Bf16x2 | Self::Tf32 | Self::F32 | Self::F64)
    }
}

/// A state space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    Reg,
    Param,
    Local,
    Shared,
    Const,
    Global,
}

impl Space {
    /// The space of this name, which has no dot. A qualifier, as in `shared::cta`, is ignored.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.split("::").next()?;
        [Self::Reg, Self::Param, Self::Local, Self::Shared, Self::Const, Self::Global]
            .into_iter()
            .find(|space| space.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Reg => "reg",
            Self::Param => "param",
            Self::Local => "local",
            Self::Shared => "shared",
            Self::Const => "const",
            Self::Global => "global",
        }
    }
}
