//! The [`Filter`] of lines with its table in AVX-512 registers, 32 records at a step.
//!
//! A step makes, for any class, a mask of its records in that class. The highest bit of that mask is the record that
//! the table keeps. The highest bit below a record is the one to compare it with, and if there is none, the table is.
//! Keys are held as two planes of 16 bits, so that one permutation moves 32 of them.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::filter::{Filter, MAX_CLASSES};
use super::lists::{CAPACITY, Column, List};
use crate::runtime::Record;
use crate::runtime::line_map::PAGE_SHIFT;

pub const STEP: usize = 32;
/// The only size of line that this handles.
pub const LINE_SHIFT: u32 = 6;
/// A class's mask is the AND of one for its low bits and one for the rest.
const LOW_BITS: usize = 4;

/// A constant vector, given the value of each element.
macro_rules! vector {
    ($element:ty, |$index:ident| $value:expr) => {
        const {
            let (mut elements, mut $index) = ([0; 64 / size_of::<$element>()], 0usize);
            while $index < elements.len() {
                elements[$index] = ($value) as $element;
                $index += 1;
            }
            // SAFETY: both types are plain integers.
            unsafe { transmute::<[$element; 64 / size_of::<$element>()], __m512i>(elements) }
        }
    };
}

/// The low and the high halves of 32 keys.
type Planes = [__m512i; 2];

/// Each of a step's three phases runs this many steps after the last, since the host overlaps only short chains.
const LAG: usize = 2;
/// The records of this many steps ahead are prefetched.
const AHEAD: usize = 6;
const RING: usize = (2 * LAG + 1).next_power_of_two();

/// Low halves, high halves and places.
type Survivors = [Column<u16>; 3];

#[derive(Clone, Copy)]
struct Step {
    keys: Planes,
    /// For each bit of a class, a mask of the records that have it.
    by_bit: [i32; 8],
    /// The same for each value of the low bits, and of the rest.
    by_low_bits: __m512i,
    by_high_bits: [i32; 8],
    /// All but the last step have every record.
    present: u32,
}

pub struct Scratch {
    steps: [Step; RING],
    lines: Survivors,
    pages: Survivors,
}

impl Default for Scratch {
    fn default() -> Self {
        // SAFETY: it is all plain integers.
        unsafe { std::mem::zeroed() }
    }
}

impl Scratch {
    /// Lists the records whose lines pass.
    #[inline]
    #[target_feature(enable = "avx512vl,avx512dq,avx512cd,avx512vbmi,avx512vbmi2,gfni,bmi1,popcnt")]
    pub fn filter_lines(&mut self, filter: &mut Filter, records: &[Record], out: &mut List) {
        let (whole, rest) = records.as_chunks();
        let mut last = [Record { address: 0, site: 0 }; STEP];
        last[..rest.len()].copy_from_slice(rest);
        let keys = |step: usize| {
            let ahead = records.as_ptr().wrapping_add((step + AHEAD) * STEP);
            (0..STEP).step_by(4).for_each(|record| _mm_prefetch::<_MM_HINT_T0>(ahead.wrapping_add(record).cast()));
            planes(whole.get(step).unwrap_or(&last))
        };
        run::<{ MAX_CLASSES / STEP }>(filter, records.len(), keys, &mut self.steps, &mut self.lines, out);
    }

    /// Of the `length` records just listed, lists those whose pages pass a filter of at most [`STEP`] classes.
    #[inline]
    #[target_feature(enable = "avx512vl,avx512dq,avx512cd,avx512vbmi,avx512vbmi2,gfni,bmi1,popcnt")]
    pub fn filter_pages(&mut self, filter: &mut Filter, length: usize, out: &mut List) {
        const SHIFT: i32 = (PAGE_SHIFT - LINE_SHIFT) as i32;
        let keys = |step: usize| {
            // SAFETY: both types are plain integers.
            let load =
                |half: usize| unsafe { transmute::<[u16; STEP], __m512i>(self.lines[half].0.as_chunks().0[step]) };
            [
                with_side(_mm512_shrdi_epi16::<SHIFT>(load(0), load(1)), load(0)),
                _mm512_srli_epi16::<{ SHIFT as u32 }>(load(1)),
            ]
        };
        run::<1>(filter, length, keys, &mut self.steps, &mut self.pages, out);
    }
}

/// The table has `PARTS` vectors in each plane. `keys` gives those of a step.
#[inline]
#[target_feature(enable = "avx512vl,avx512dq,avx512cd,avx512vbmi,avx512vbmi2,gfni,bmi1,popcnt")]
fn run<const PARTS: usize>(
    filter: &mut Filter,
    count: usize,
    keys: impl Fn(usize) -> Planes,
    steps: &mut [Step; RING],
    survivors: &mut Survivors,
    out: &mut List,
) {
    assert!(count <= CAPACITY);
    let saved = filter.last.as_mut_ptr().cast::<[[__m512i; 2]; PARTS]>();
    // SAFETY: the filter is aligned, and has room for the most parts.
    let mut table = unsafe { *saved };
    for planes in &mut table {
        let [first, second] = *planes;
        *planes = [narrow(first, second), _mm512_permutex2var_epi16(first, vector!(u16, |at| 2 * at + 1), second)];
    }
    let class_mask = _mm512_set1_epi16(filter.class_mask.into());
    let class_bits = (PARTS * STEP).ilog2() as usize;
    let (mut places, mut length, total) = (vector!(u16, |at| at), 0, count.div_ceil(STEP));
    for turn in 0..total + 2 * LAG {
        if turn < total {
            let step = &mut steps[turn % RING];
            step.keys = keys(turn);
            step.by_bit = transpose(_mm512_and_si512(step.keys[0], class_mask));
        }
        if let Some(index) = turn.checked_sub(LAG).filter(|&index| index < total) {
            let step = &mut steps[index % RING];
            step.present = u32::MAX >> ((index + 1) * STEP).saturating_sub(count);
            step.by_low_bits = matching(u32::MAX, &step.by_bit[..LOW_BITS]);
            let by_high_bits = _mm512_castsi512_si256(matching(step.present, &step.by_bit[LOW_BITS..class_bits]));
            // SAFETY: both types are plain integers.
            step.by_high_bits = unsafe { transmute::<__m256i, [i32; 8]>(by_high_bits) };
        }
        if let Some(index) = turn.checked_sub(2 * LAG) {
            let step = &steps[index % RING];
            let passed = passing(&table, step, _mm512_and_si512(step.keys[0], class_mask));
            update(&mut table, step);
            for (column, words) in survivors.iter_mut().zip([step.keys[0], step.keys[1], places]) {
                let kept = _mm512_mask_compress_epi16(words, passed, words);
                // SAFETY: no more are kept than were seen, so the column's slack holds the vector.
                unsafe { _mm512_storeu_si512(column.0.as_mut_ptr().add(length).cast(), kept) };
            }
            length += passed.count_ones() as usize;
            places = _mm512_add_epi16(places, _mm512_set1_epi16(STEP as i16));
        }
    }
    for planes in &mut table {
        let [low, high] = *planes;
        planes[0] = _mm512_permutex2var_epi16(low, vector!(u16, |at| at / 2 + at % 2 * STEP), high);
        planes[1] = _mm512_permutex2var_epi16(low, vector!(u16, |at| at / 2 + at % 2 * STEP + STEP / 2), high);
    }
    // SAFETY: as above.
    unsafe { *saved = table };

    for at in (0..length).step_by(STEP / 2) {
        // SAFETY: the columns' slack holds the last vector.
        unsafe {
            let widen =
                |column: usize| _mm512_cvtepu16_epi32(_mm256_loadu_si256(survivors[column].0.as_ptr().add(at).cast()));
            let keys = _mm512_or_si512(widen(0), _mm512_slli_epi32::<16>(widen(1)));
            _mm512_storeu_si512(out.keys.0.as_mut_ptr().add(at).cast(), keys);
            _mm512_storeu_si512(out.places.0.as_mut_ptr().add(at).cast(), widen(2));
        }
    }
    out.length = length;
}

#[inline]
#[target_feature(enable = "avx512vbmi,avx512vbmi2")]
fn planes(records: &[Record; STEP]) -> Planes {
    // SAFETY: both types are plain integers.
    let fours = unsafe { transmute::<[Record; STEP], [__m512i; 8]>(*records) };
    // From eight records, a quarter each for bytes 0 and 1, for 2 and 3, and for 4 with the kind.
    let order = vector!(u8, |at| at % 16 / 2 * size_of::<Record>() + [0, 1, 2, 3, 4, 8, 0, 0][at / 16 * 2 + at % 2]);
    let eight = |index: usize| _mm512_permutex2var_epi8(fours[2 * index], order, fours[2 * index + 1]);
    let [a, b, c, d] = [eight(0), eight(1), eight(2), eight(3)];
    let early = [_mm512_shuffle_i64x2::<0x44>(a, b), _mm512_shuffle_i64x2::<0xee>(a, b)];
    let late = [_mm512_shuffle_i64x2::<0x44>(c, d), _mm512_shuffle_i64x2::<0xee>(c, d)];
    let bottom = _mm512_shuffle_i64x2::<0x88>(early[0], late[0]);
    let middle = _mm512_shuffle_i64x2::<0xdd>(early[0], late[0]);
    let top = _mm512_shuffle_i64x2::<0x88>(early[1], late[1]);
    const SHIFT: i32 = LINE_SHIFT as i32 - 1;
    let low = with_side(_mm512_shrdi_epi16::<SHIFT>(bottom, middle), _mm512_srli_epi16::<9>(top));
    [low, _mm512_shrdi_epi16::<SHIFT>(middle, top)]
}

/// Replaces the lowest bit of each.
#[inline]
#[target_feature(enable = "avx512f")]
fn with_side(keys: __m512i, sides: __m512i) -> __m512i {
    const SELECT: i32 = 0xca;
    _mm512_ternarylogic_epi32::<SELECT>(_mm512_set1_epi16(1), sides, keys)
}

/// Returns a bit for each key that passes.
#[inline]
#[target_feature(enable = "avx512vl,avx512dq,avx512cd,avx512vbmi,gfni")]
fn passing<const PARTS: usize>(
    table: &[Planes; PARTS],
    &Step { keys, by_low_bits, by_high_bits, present, .. }: &Step,
    classes: __m512i,
) -> u32 {
    // SAFETY: both types are plain integers.
    let by_high_bits = _mm512_broadcast_i32x8(unsafe { transmute::<[i32; 8], __m256i>(by_high_bits) });
    let latest_before = |classes: __m512i, high_bits: __m512i, earlier: __m512i| {
        let low = _mm512_permutexvar_epi32(classes, by_low_bits);
        let high = _mm512_permutexvar_epi32(high_bits, by_high_bits);
        _mm512_lzcnt_epi32(_mm512_and_si512(_mm512_and_si512(low, high), earlier))
    };
    let even = latest_before(classes, _mm512_srli_epi32::<4>(classes), vector!(u32, |at| (1u32 << (2 * at)) - 1));
    let (odd_classes, odd_high_bits) = (_mm512_srli_epi32::<16>(classes), _mm512_srli_epi32::<20>(classes));
    let odd = latest_before(odd_classes, odd_high_bits, vector!(u32, |at| (2u32 << (2 * at)) - 1));

    let is_upper = _mm512_test_epi16_mask(classes, _mm512_set1_epi16(2 * STEP as i16));
    let held = |half: usize| {
        if PARTS == 1 {
            return _mm512_permutexvar_epi16(classes, table[0][half]);
        }
        let lower = _mm512_permutex2var_epi16(table[0][half], classes, table[1][half]);
        _mm512_mask_blend_epi16(is_upper, lower, _mm512_permutex2var_epi16(table[2][half], classes, table[3][half]))
    };
    let [low, high] = pick([held(0), held(1)], _mm512_or_si512(even, _mm512_slli_epi32::<16>(odd)), keys);
    let difference = _mm512_or_si512(_mm512_xor_si512(low, keys[0]), _mm512_xor_si512(high, keys[1]));
    _mm512_mask_test_epi16_mask(present, difference, difference)
}

#[inline]
#[target_feature(enable = "avx512cd,avx512bw")]
fn update<const PARTS: usize>(table: &mut [Planes; PARTS], step: &Step) {
    // A broadcast from memory needs no shuffle unit, and the compiler would rather shuffle.
    let by_high_bits = std::hint::black_box(&step.by_high_bits);
    let latest =
        |high: usize| _mm512_lzcnt_epi32(_mm512_and_si512(step.by_low_bits, _mm512_set1_epi32(by_high_bits[high])));
    for (index, planes) in table.iter_mut().enumerate() {
        *planes = pick(*planes, narrow(latest(2 * index), latest(2 * index + 1)), step.keys);
    }
}

/// For each of the low eight bits, a mask of the classes that have it.
#[inline]
#[target_feature(enable = "avx512vl,avx512vbmi,gfni")]
fn transpose(classes: __m512i) -> [i32; 8] {
    // The affine transformation transposes each 8 by 8 bits, and takes their rows from the last.
    let rows = _mm512_castsi512_si256(_mm512_permutexvar_epi8(vector!(u8, |at| 2 * (at ^ 7)), classes));
    let columns = _mm256_gf2p8affine_epi64_epi8::<0>(_mm512_castsi512_si256(vector!(u8, |at| 1 << (at % 8))), rows);
    let by_bit = _mm256_permutexvar_epi8(_mm512_castsi512_si256(vector!(u8, |at| at % 4 * 8 + at / 4)), columns);
    // SAFETY: both types are plain integers.
    unsafe { transmute::<__m256i, [i32; 8]>(by_bit) }
}

/// For each value of up to four bits, a mask of the records `among` these that have it.
#[inline]
#[target_feature(enable = "avx512f")]
fn matching(among: u32, by_bit: &[i32]) -> __m512i {
    let mut masks = _mm512_set1_epi32(among as i32);
    for (&having, lanes_without) in by_bit.iter().zip([0x5555, 0x3333, 0x0f0f, 0x00ff]) {
        let agreeing = _mm512_xor_si512(_mm512_set1_epi32(having), _mm512_maskz_set1_epi32(lanes_without, -1));
        masks = _mm512_and_si512(masks, agreeing);
    }
    masks
}

/// Takes the keys that counts of leading zeros point at, and `otherwise` where a mask was empty.
#[inline]
#[target_feature(enable = "avx512bw")]
fn pick(otherwise: Planes, zeros: __m512i, keys: Planes) -> Planes {
    let exists = _mm512_testn_epi16_mask(zeros, _mm512_set1_epi16(STEP as i16));
    let record = _mm512_xor_si512(zeros, _mm512_set1_epi16(STEP as i16 - 1));
    let half = |half: usize| _mm512_mask_permutexvar_epi16(otherwise[half], exists, record, keys[half]);
    [half(0), half(1)]
}

/// The low halves of 32 numbers.
#[inline]
#[target_feature(enable = "avx512bw")]
fn narrow(first: __m512i, second: __m512i) -> __m512i {
    _mm512_permutex2var_epi16(first, vector!(u16, |at| 2 * at), second)
}
