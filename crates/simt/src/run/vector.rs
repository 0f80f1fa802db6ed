//! Vector code for the common computing instructions. `scalar` defines them, and runs all others.

use whyslow_ptx::Type;

use super::context::Context;
use super::lanes::{Isa, each, first, lanes_of, truth};
use super::select::{Operation, built};
use super::{Flow, Op, Run};
use crate::Engine;
use crate::scalar::{LARGEST_FAST_DIVISOR, Pure};
use crate::translate::ir::{Action, Value};

/// Code that computes an expression of the sources in every lane.
macro_rules! map {
    ($engine:ident, |$($source:ident: $ty:ty),*| $result:expr) => {{
        struct Map;
        impl Operation for Map {
            #[inline(always)]
            fn run<I: Isa>(context: &mut Context, op: &Op, mask: u32) -> Flow {
                let [$($source,)* ..] = op.sources;
                $(let $source = context.read::<$ty>($source);)*
                let results = each(#[inline(always)] |lane| {
                    $(let $source = $source[lane];)*
                    $result
                });
                context.write::<I, _>(op.result, results, mask)
            }
        }
        built::<Map>($engine)
    }};
}

/// The orderings of one type.
macro_rules! ordering {
    ($engine:ident, $relation:expr, $ty:ty) => {
        match $relation {
            "lt" | "lo" => map!($engine, |a: $ty, b: $ty| truth(a < b)),
            "le" | "ls" => map!($engine, |a: $ty, b: $ty| truth(a <= b)),
            "gt" | "hi" => map!($engine, |a: $ty, b: $ty| truth(a > b)),
            "ge" | "hs" => map!($engine, |a: $ty, b: $ty| truth(a >= b)),
            _ => return None,
        }
    };
}

macro_rules! floats {
    ($engine:ident, $form:expr, $ty:ty, $bits:ty) => {{
        #[inline(always)]
        fn canonical(value: $ty) -> $bits {
            if value.is_nan() { <$bits>::MAX >> 1 } else { value.to_bits() }
        }

        /// `ties` merges the bits of equal values, which orders the two zeros.
        #[inline(always)]
        fn choose(a: $ty, b: $ty, prefers_b: bool, ties: $bits) -> $bits {
            if a == b { ties } else { canonical(if prefers_b || a.is_nan() { b } else { a }) }
        }

        match $form {
            "add" | "add.rn" => map!($engine, |a: $ty, b: $ty| canonical(a + b)),
            "sub" | "sub.rn" => map!($engine, |a: $ty, b: $ty| canonical(a - b)),
            "mul" | "mul.rn" => map!($engine, |a: $ty, b: $ty| canonical(a * b)),
            "fma.rn" | "mad.rn" => map!($engine, |a: $ty, b: $ty, c: $ty| canonical(a.mul_add(b, c))),
            "div.rn" | "div.full" => map!($engine, |a: $ty, b: $ty| canonical(a / b)),
            "rcp.rn" | "rcp.approx" => map!($engine, |a: $ty| canonical(1.0 / a)),
            "sqrt.rn" | "sqrt.approx" => map!($engine, |a: $ty| canonical(a.sqrt())),
            "neg" => map!($engine, |a: $ty| -a),
            "abs" => map!($engine, |a: $ty| a.abs()),
            "min" => map!($engine, |a: $ty, b: $ty| choose(a, b, b < a, a.to_bits() | b.to_bits())),
            "max" => map!($engine, |a: $ty, b: $ty| choose(a, b, b > a, a.to_bits() & b.to_bits())),
            "cvt.rn.s32" => map!($engine, |a: i32| a as $ty),
            "cvt.rn.u32" => map!($engine, |a: u32| a as $ty),
            "setp.eq" => map!($engine, |a: $ty, b: $ty| truth(a == b)),
            "setp.neu" => map!($engine, |a: $ty, b: $ty| truth(a != b)),
            "setp.ltu" => map!($engine, |a: $ty, b: $ty| !truth(a >= b)),
            "setp.leu" => map!($engine, |a: $ty, b: $ty| !truth(a > b)),
            "setp.gtu" => map!($engine, |a: $ty, b: $ty| !truth(a <= b)),
            "setp.geu" => map!($engine, |a: $ty, b: $ty| !truth(a < b)),
            form => ordering!($engine, form.strip_prefix("setp.")?, $ty),
        }
    }};
}

macro_rules! integers {
    ($engine:ident, $form:expr, $signed:expr, $u:ty, $s:ty) => {
        match ($form, $signed) {
            ("add", _) => map!($engine, |a: $u, b: $u| a.wrapping_add(b)),
            ("sub", _) => map!($engine, |a: $u, b: $u| a.wrapping_sub(b)),
            ("mul.lo", _) => map!($engine, |a: $u, b: $u| a.wrapping_mul(b)),
            ("mad.lo", _) => map!($engine, |a: $u, b: $u, c: $u| a.wrapping_mul(b).wrapping_add(c)),
            ("neg", _) => map!($engine, |a: $u| a.wrapping_neg()),
            ("and", _) => map!($engine, |a: $u, b: $u| a & b),
            ("or", _) => map!($engine, |a: $u, b: $u| a | b),
            ("xor", _) => map!($engine, |a: $u, b: $u| a ^ b),
            ("not", _) => map!($engine, |a: $u| !a),
            ("shl", _) => map!($engine, |a: $u, n: u32| a.unbounded_shl(n)),
            ("shr", false) => map!($engine, |a: $u, n: u32| a.unbounded_shr(n)),
            ("shr", true) => map!($engine, |a: $s, n: u32| a >> n.min(<$s>::BITS - 1)),
            ("min", false) => map!($engine, |a: $u, b: $u| a.min(b)),
            ("max", false) => map!($engine, |a: $u, b: $u| a.max(b)),
            ("min", true) => map!($engine, |a: $s, b: $s| a.min(b)),
            ("max", true) => map!($engine, |a: $s, b: $s| a.max(b)),
            ("setp.eq", _) => map!($engine, |a: $u, b: $u| truth(a == b)),
            ("setp.ne", _) => map!($engine, |a: $u, b: $u| truth(a != b)),
            (form, false) => ordering!($engine, form.strip_prefix("setp.")?, $u),
            (form, true) => ordering!($engine, form.strip_prefix("setp.")?, $s),
        }
    };
}

pub(super) fn copy(wide: bool, engine: Engine) -> Run {
    if wide { map!(engine, |a: u64| a) } else { map!(engine, |a: u32| a) }
}

/// As `map`, for the first active lane alone.
macro_rules! one {
    (|$($source:ident: $ty:ty),*| $result:expr) => {
        |context: &mut Context, op: &Op, mask: u32| {
            let [$($source,)* ..] = op.sources;
            $(let $source = context.read::<$ty>($source)[first(mask)];)*
            context.register(op.result)[first(mask)] = $result;
            Flow::Next
        }
    };
}

/// What counters' addresses, amounts and conditions are mostly made of. Others may as well run on all lanes.
pub(super) fn for_leader(pure: &Pure) -> Option<Run> {
    Some(match pure.name.as_str() {
        "add.s32" | "add.u32" => one!(|a: u32, b: u32| a.wrapping_add(b)),
        "sub.s32" | "sub.u32" => one!(|a: u32, b: u32| a.wrapping_sub(b)),
        "add.s64" | "add.u64" => one!(|a: u64, b: u64| a.wrapping_add(b)),
        "mad.lo.s32" | "mad.lo.u32" => one!(|a: u32, b: u32, c: u32| a.wrapping_mul(b).wrapping_add(c)),
        "mad.wide.u32" => one!(|a: u32, b: u32, c: u64| c.wrapping_add(u64::from(a) * u64::from(b))),
        "min.u32" => one!(|a: u32, b: u32| a.min(b)),
        "shr.u32" => one!(|a: u32, n: u32| a.unbounded_shr(n)),
        "cvt.u64.u32" => one!(|a: u32| u64::from(a)),
        "setp.gt.u32" => one!(|a: u32, b: u32| truth(a > b)),
        _ => return None,
    })
}

/// A 64-bit shift by the same amount in every lane.
struct Shift<const LEFT: bool>;

impl<const LEFT: bool> Operation for Shift<LEFT> {
    #[inline(always)]
    fn run<I: Isa>(context: &mut Context, op: &Op, mask: u32) -> Flow {
        let (values, amount) = (context.read::<u64>(op.sources[0]), context.read::<u32>(op.sources[1])[0] % 64);
        let results = each(|lane| if LEFT { values[lane] << amount } else { values[lane] >> amount });
        context.write::<I, _>(op.result, results, mask)
    }
}

pub(super) fn find(pure: &Pure, sources: &[Value], engine: Engine) -> Run {
    let vector = || match (pure.name.as_str(), sources.last().and_then(|amount| amount.known())) {
        ("shl.b64", Some(..64)) => Some(built::<Shift<true>>(engine)),
        ("shr.u64" | "shr.b64", Some(..64)) => Some(built::<Shift<false>>(engine)),
        (name, _) => particular(name, engine).or_else(|| general(pure, engine)),
    };
    (engine != Engine::Reference).then(vector).flatten().unwrap_or(lane_by_lane)
}

fn lane_by_lane(context: &mut Context, op: &Op, mask: u32) -> Flow {
    let Action::Pure(pure) = &op.action else { unreachable!() };
    for lane in lanes_of(mask) {
        let value = pure.apply(op.sources.map(|source| context.get(source, lane)));
        context.set(op.result, lane, value);
    }
    Flow::Next
}

/// Forms that several types share.
fn general(pure: &Pure, engine: Engine) -> Option<Run> {
    let (form, ty) = pure.name.rsplit_once('.')?;
    let (form, ty) = match (form, ty) {
        ("cvt.rn.f32" | "cvt.rn.f64", "s32") => ("cvt.rn.s32", pure.result),
        ("cvt.rn.f32" | "cvt.rn.f64", "u32") => ("cvt.rn.u32", pure.result),
        _ => (form, Type::named(ty)?),
    };
    Some(match (form, ty) {
        // With an `if`, the compiler would choose between the addresses, lane by lane.
        ("selp", _) if ty.bytes() == 8 => {
            map!(engine, |a: u64, b: u64, c: u32| b ^ (a ^ b) & u64::from(c != 0).wrapping_neg())
        }
        ("selp", _) => map!(engine, |a: u32, b: u32, c: u32| b ^ (a ^ b) & truth(c != 0)),
        (_, Type::F32) => floats!(engine, form, f32, u32),
        (_, Type::F64) => floats!(engine, form, f64, u64),
        (_, Type::B64 | Type::U64 | Type::S64) => integers!(engine, form, ty.is_signed(), u64, i64),
        // The low bits of these results depend only on the low bits of the sources.
        (
            "add" | "sub" | "mul.lo" | "mad.lo" | "and" | "or" | "xor" | "not" | "shl",
            Type::B16 | Type::U16 | Type::S16,
        )
        | (_, Type::B32 | Type::U32 | Type::S32 | Type::Pred) => integers!(engine, form, ty.is_signed(), u32, i32),
        _ => return None,
    })
}

/// A quotient of 32-bit integers is exact enough in a double, and the host divides doubles in vectors.
#[inline(always)]
fn quotient(a: f64, b: f64) -> u32 {
    const INTEGERS: f64 = 1.5 * (1u64 << 52) as f64;
    ((a / b).trunc() + INTEGERS).to_bits() as u32
}

#[inline(always)]
fn unless_zero(divisor: u32, result: u32) -> u32 {
    result | truth(divisor == 0)
}

#[inline(always)]
fn low_bits(count: u32) -> u32 {
    !u32::MAX.unbounded_shl(count)
}

#[inline(always)]
fn flushed(value: f32) -> f32 {
    if value.abs() < f32::MIN_POSITIVE { 0f32.copysign(value) } else { value }
}

#[inline(always)]
fn single(value: f32) -> u32 {
    if value.is_nan() { u32::MAX >> 1 } else { value.to_bits() }
}

#[inline(always)]
fn fast_quotient(a: f32, b: f32) -> f32 {
    a / if b.abs() > LARGEST_FAST_DIVISOR { f32::INFINITY.copysign(b) } else { b }
}

fn particular(name: &str, engine: Engine) -> Option<Run> {
    Some(match name {
        "mul.wide.s32" => map!(engine, |a: i32, b: i32| i64::from(a) * i64::from(b)),
        "mul.wide.u32" => map!(engine, |a: u32, b: u32| u64::from(a) * u64::from(b)),
        "mul.wide.u16" => map!(engine, |a: u32, b: u32| (a & 0xffff) * (b & 0xffff)),
        "mad.wide.s32" => map!(engine, |a: i32, b: i32, c: i64| c.wrapping_add(i64::from(a) * i64::from(b))),
        "mad.wide.u32" => map!(engine, |a: u32, b: u32, c: u64| c.wrapping_add(u64::from(a) * u64::from(b))),
        "mul.hi.s32" => map!(engine, |a: i32, b: i32| ((i64::from(a) * i64::from(b)) >> 32) as u32),
        "mul.hi.u32" => map!(engine, |a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32),
        "div.u32" => map!(engine, |a: u32, b: u32| unless_zero(b, quotient(a.into(), b.into()))),
        "div.s32" => map!(engine, |a: i32, b: i32| unless_zero(b as u32, quotient(a.into(), b.into()))),
        "rem.u32" => {
            map!(engine, |a: u32, b: u32| unless_zero(b, a.wrapping_sub(quotient(a.into(), b.into()).wrapping_mul(b))))
        }
        "rem.s32" => map!(engine, |a: i32, b: i32| {
            unless_zero(b as u32, a.wrapping_sub((quotient(a.into(), b.into()) as i32).wrapping_mul(b)) as u32)
        }),
        "abs.s32" => map!(engine, |a: i32| a.unsigned_abs()),
        "popc.b32" => map!(engine, |a: u32| a.count_ones()),
        "clz.b32" => map!(engine, |a: u32| a.leading_zeros()),
        "brev.b32" => map!(engine, |a: u32| a.reverse_bits()),
        "bfind.u32" => map!(engine, |a: u32| 31u32.wrapping_sub(a.leading_zeros())),
        "bfind.shiftamt.u32" => map!(engine, |a: u32| unless_zero(a, a.leading_zeros())),
        "bfe.u32" => map!(engine, |a: u32, at: u32, n: u32| a.unbounded_shr(at & 0xff) & low_bits(n & 0xff)),
        "bfi.b32" => map!(engine, |field: u32, into: u32, at: u32, n: u32| {
            into ^ (into ^ field.unbounded_shl(at & 0xff)) & low_bits(n & 0xff).unbounded_shl(at & 0xff)
        }),
        "shf.l.wrap.b32" => map!(engine, |a: u32, b: u32, n: u32| b << (n % 32) | a.unbounded_shr(32 - n % 32)),
        "shf.r.wrap.b32" => map!(engine, |a: u32, b: u32, n: u32| a >> (n % 32) | b.unbounded_shl(32 - n % 32)),
        "setp.eq.s16" | "setp.eq.u16" | "setp.eq.b16" => map!(engine, |a: u32, b: u32| truth(a as u16 == b as u16)),
        "setp.ne.s16" | "setp.ne.u16" | "setp.ne.b16" => map!(engine, |a: u32, b: u32| truth(a as u16 != b as u16)),
        "pack.b32" => map!(engine, |low: u32, high: u32| u64::from(high) << 32 | u64::from(low)),
        "high.b32" => map!(engine, |a: u64| (a >> 32) as u32),
        "cvt.u32.u64" | "cvt.s32.s64" => map!(engine, |a: u64| a as u32),
        "cvt.u64.u32" => map!(engine, |a: u32| u64::from(a)),
        "cvt.s64.s32" => map!(engine, |a: i32| i64::from(a)),
        "cvt.u32.u16" | "cvt.u16.u32" => map!(engine, |a: u32| a & 0xffff),
        "cvt.u32.u8" => map!(engine, |a: u32| a & 0xff),
        "cvt.s32.s16" => map!(engine, |a: u32| i32::from(a as i16)),
        "cvt.s32.s8" => map!(engine, |a: u32| i32::from(a as i8)),
        "cvt.rzi.s32.f32" => map!(engine, |a: f32| a as i32),
        "cvt.f64.f32" => map!(engine, |a: f32| if a.is_nan() { u64::MAX >> 1 } else { f64::from(a).to_bits() }),
        "cvt.rn.f32.f64" => map!(engine, |a: f64| single(a as f32)),
        // What `-use_fast_math` and CUDA's own `expf` and `sinf` are made of.
        "add.ftz.f32" => map!(engine, |a: f32, b: f32| single(flushed(flushed(a) + flushed(b)))),
        "sub.ftz.f32" => map!(engine, |a: f32, b: f32| single(flushed(flushed(a) - flushed(b)))),
        "mul.ftz.f32" => map!(engine, |a: f32, b: f32| single(flushed(flushed(a) * flushed(b)))),
        "div.approx.f32" => map!(engine, |a: f32, b: f32| single(fast_quotient(a, b))),
        "div.approx.ftz.f32" => map!(engine, |a: f32, b: f32| single(flushed(fast_quotient(flushed(a), flushed(b))))),
        "fma.rn.ftz.f32" => {
            map!(engine, |a: f32, b: f32, c: f32| single(flushed(flushed(a).mul_add(flushed(b), flushed(c)))))
        }
        "rcp.approx.ftz.f32" => map!(engine, |a: f32| single(flushed(1.0 / flushed(a)))),
        "sqrt.approx.ftz.f32" => map!(engine, |a: f32| single(flushed(a).sqrt())),
        "rsqrt.approx.f32" => map!(engine, |a: f32| single((1.0 / f64::from(a).sqrt()) as f32)),
        "rsqrt.approx.ftz.f32" => map!(engine, |a: f32| single((1.0 / f64::from(flushed(a)).sqrt()) as f32)),
        "cvt.sat.f32.f32" => map!(engine, |a: f32| if a > 0.0 { a.min(1.0) } else { 0.0 }),
        "cvt.rni.f32.f32" => map!(engine, |a: f32| single(a.round_ties_even())),
        "cvt.rzi.f32.f32" => map!(engine, |a: f32| single(a.trunc())),
        "cvt.rmi.f32.f32" => map!(engine, |a: f32| single(a.floor())),
        "cvt.rni.s32.f32" => map!(engine, |a: f32| a.round_ties_even() as i32),
        _ => return None,
    })
}
