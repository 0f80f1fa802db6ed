//! What each computing instruction means, for one thread.
//!
//! This is the definition. It runs the rare instructions, folds constants, and checks the vector code of the common ones.

mod bits;
mod convert;
mod float;
mod formats;
mod integer;
mod video;

pub(crate) use float::LARGEST_FAST_DIVISOR;
pub(crate) use formats::{Format, Rounding};
use whyslow_ptx::Type;

type Evaluate = Box<dyn Fn([u64; 4]) -> u64 + Send + Sync>;

/// A function of up to four values, with one result and no other effect.
pub(crate) struct Pure {
    pub name: String,
    pub result: Type,
    pub sources: Vec<Type>,
    evaluate: Evaluate,
}

impl Pure {
    /// The function that an opcode with its modifiers names, such as `mul.wide.s32`.
    pub fn named(name: &str) -> Option<Self> {
        let mut words = name.split('.');
        let opcode = words.next()?;
        let types: Vec<Type> = words.clone().filter_map(Type::named).collect();
        let form = Form { opcode, modifiers: words.filter(|word| Type::named(word).is_none()).collect(), types };
        let families = [bits::find, convert::find, integer::find, float::find, video::find];
        let pure = families.iter().find_map(|find| find(&form))?;
        let fits = |ty: &Type| ty.bytes() <= 8;
        (fits(&pure.result) && pure.sources.iter().all(fits)).then(|| Self { name: name.into(), ..pure })
    }

    /// Bits beyond a source's type are ignored. The result is extended from its type to 64 bits.
    pub fn apply(&self, mut values: [u64; 4]) -> u64 {
        for (value, &ty) in values.iter_mut().zip(&self.sources) {
            *value = extend(*value, ty);
        }
        extend((self.evaluate)(values), self.result)
    }
}

/// Extends the low bits as their type says. A true predicate is all ones.
pub(crate) fn extend(value: u64, ty: Type) -> u64 {
    let spare = 64 - width(ty).min(64);
    match ty {
        Type::Pred => u64::from(value as u32 != 0).wrapping_neg(),
        _ if ty.is_signed() => ((value << spare) as i64 >> spare) as u64,
        _ => value << spare >> spare,
    }
}

fn width(ty: Type) -> u32 {
    ty.bytes() as u32 * 8
}

/// The number that an extended value stands for.
fn number(value: u64, ty: Type) -> i128 {
    if ty.is_signed() { i128::from(value as i64) } else { i128::from(value) }
}

fn saturate(value: i128, bits: u32, signed: bool) -> i128 {
    if signed { value.clamp(-(1 << (bits - 1)), (1 << (bits - 1)) - 1) } else { value.clamp(0, (1 << bits) - 1) }
}

fn pure(result: Type, sources: &[Type], evaluate: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static) -> Option<Pure> {
    Some(Pure { name: String::new(), result, sources: sources.into(), evaluate: Box::new(evaluate) })
}

/// Applies a function of 16-bit values to both halves of 32-bit ones.
fn paired(ty: Type, half: Pure) -> Option<Pure> {
    pure(ty, &vec![ty; half.sources.len()], move |v| half.apply(v) & 0xffff | half.apply(v.map(|x| x >> 16)) << 16)
}

/// Whether a comparison holds for each outcome: less, equal, greater, unordered.
fn comparison(name: &str) -> Option<impl Fn(Option<std::cmp::Ordering>) -> bool + Copy + use<>> {
    let outcomes: u8 = match name {
        "lt" | "lo" => 0b0001,
        "eq" => 0b0010,
        "le" | "ls" => 0b0011,
        "gt" | "hi" => 0b0100,
        "ne" => 0b0101,
        "ge" | "hs" => 0b0110,
        "num" => 0b0111,
        "nan" => 0b1000,
        "ltu" => 0b1001,
        "equ" => 0b1010,
        "leu" => 0b1011,
        "gtu" => 0b1100,
        "neu" => 0b1101,
        "geu" => 0b1110,
        _ => return None,
    };
    Some(move |order: Option<std::cmp::Ordering>| outcomes >> order.map_or(3, |order| order as i8 + 1) & 1 != 0)
}

struct Form<'a> {
    opcode: &'a str,
    /// All but the types.
    modifiers: Vec<&'a str>,
    types: Vec<Type>,
}

impl Form<'_> {
    fn has(&self, modifier: &str) -> bool {
        self.modifiers.contains(&modifier)
    }

    /// Refuses modifiers outside this list, as ignoring one would give wrong results.
    fn only(&self, known: &str) -> Option<()> {
        self.modifiers.iter().all(|modifier| known.split(' ').any(|word| word == *modifier)).then_some(())
    }

    fn single_type(&self) -> Option<Type> {
        if let [ty] = self.types[..] { Some(ty) } else { None }
    }

    fn with_type(&self, ty: Type) -> Self {
        Self { opcode: self.opcode, modifiers: self.modifiers.clone(), types: vec![ty] }
    }
}
