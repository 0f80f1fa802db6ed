//! What the driver or a copy engine would do: `printf`, `assert`, `malloc`, `free` and bulk copies.

use super::access::{Intent, write};
use super::context::{Context, Failure};
use super::{Flow, Op, printf};
use crate::FaultKind;
use crate::translate::ir::{Access, Action};

const MAX_STRING_BYTES: usize = 1 << 20;
const HEAP_ALIGNMENT: u64 = 16;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Builtin {
    Print,
    Assert,
    Allocate,
    Free,
    /// To a generic address, from another, so many bytes.
    Copy,
}

fn generic(bytes: u8) -> Access {
    Access { bytes, alignment: bytes, stride: bytes, ..Access::default() }
}

/// One thread's view of memory.
pub(super) struct Reader<'c, 'a> {
    context: &'c mut Context<'a>,
    lane: usize,
}

impl Reader<'_, '_> {
    pub fn number(&mut self, address: u64, bytes: u8) -> Result<u64, Failure> {
        self.context.load_lane(&generic(bytes), None, address, self.lane)
    }

    pub fn string(&mut self, address: u64, limit: usize) -> Result<Vec<u8>, Failure> {
        let bytes = (0..limit.min(MAX_STRING_BYTES) as u64).map(|index| self.number(address.wrapping_add(index), 1));
        bytes.take_while(|byte| !matches!(byte, Ok(0))).map(|byte| byte.map(|byte| byte as u8)).collect()
    }

    fn text(&mut self, address: u64) -> Result<String, Failure> {
        Ok(String::from_utf8_lossy(&self.string(address, usize::MAX)?).replace(char::is_control, " "))
    }
}

pub(super) fn run(context: &mut Context, op: &Op, mask: u32) -> Flow {
    let Action::Builtin(builtin) = op.action else { unreachable!() };
    context.per_lane(op, mask, |context, lane| {
        let [a, b, c, d] = op.sources.map(|source| context.get(source, lane));
        let result = match builtin {
            Builtin::Print => {
                let (text, arguments) = printf::format(&mut Reader { context, lane }, a, b)?;
                context.worker.output.push((context.block_number, text));
                arguments
            }
            Builtin::Assert => {
                let mut reader = Reader { context, lane };
                let (condition, file, function) = (reader.text(a)?, reader.text(b)?, reader.text(d)?);
                return Err(
                    (FaultKind::Assert, format!("{file}:{c}: {function}: Assertion `{condition}` failed")).into()
                );
            }
            Builtin::Allocate | Builtin::Free => use_heap(context, builtin, a)?,
            Builtin::Copy => copy(context, lane, a, b, c)?,
        };
        context.set(op.result, lane, result);
        Ok(())
    })
}

fn use_heap(context: &Context, builtin: Builtin, argument: u64) -> Result<u64, Failure> {
    if context.worker.footprint.is_some() {
        return Err((FaultKind::Unsupported, "the heap needs blocks to run in order".into()).into());
    }
    let mut heap = context.grid.inputs.heap.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    if builtin == Builtin::Allocate {
        return Ok(argument
            .max(1)
            .checked_next_multiple_of(HEAP_ALIGNMENT)
            .and_then(|bytes| heap.take(bytes))
            .unwrap_or(0));
    }
    if argument != 0 && heap.give_back(argument).is_none() {
        let detail = format!("free of {argument:#x}, which malloc did not return or which is free already");
        return Err((FaultKind::OutOfBounds, detail).into());
    }
    Ok(0)
}

fn copy(context: &mut Context, lane: usize, to: u64, from: u64, bytes: u64) -> Result<u64, Failure> {
    if !(to | from | bytes).is_multiple_of(16) {
        return Err((FaultKind::Misaligned, "a bulk copy's addresses and size must be multiples of 16".into()).into());
    }
    for offset in (0..bytes).step_by(8) {
        let value = context.load_lane(&generic(8), None, from.wrapping_add(offset), lane)?;
        let pointer = context.locate(&generic(8), None, to.wrapping_add(offset), lane, Intent::Write)?;
        // SAFETY: `locate` has checked it.
        unsafe { write(pointer, 8, value) };
    }
    Ok(0)
}

pub(super) fn fail(context: &mut Context, op: &Op, mask: u32) -> Flow {
    let Action::Fail(kind, reason) = &op.action else { unreachable!() };
    let detail = match kind {
        FaultKind::Unsupported => format!(
            "the CPU executor cannot run this instruction: {reason}. Use `--on device`, or build the kernel without it"
        ),
        _ => reason.clone(),
    };
    context.per_lane(op, mask, |_, _| Err((*kind, detail.clone()).into()))
}
