//! A loaded module: its variables in device memory, and its functions by name.

use std::ops::Range;

use rustc_hash::FxHashMap;
use whyslow_ptx::{Function, Initial, Item, Linkage, Module, Position, Space, Statement, Type, Variable};

use crate::Error;
use crate::memory::Memory;
use crate::run::CONSTANT_WINDOW;
use crate::scalar::{Format, Rounding};

/// Function pointers are this plus the module's number times 2^32 plus the function's item.
const FUNCTION_ADDRESSES: u64 = 3 << 56;

pub(crate) struct Loaded {
    pub syntax: Module,
    /// The item of each name: its definition if there is one.
    pub items: FxHashMap<String, usize>,
    /// Variables in global and constant memory.
    pub globals: FxHashMap<String, Range<u64>>,
    number: u64,
}

/// An instruction, by its function's item and its place among that function's instructions.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub function: usize,
    pub instruction: usize,
    /// The origin of the call that it was inlined at.
    pub caller: Option<u32>,
}

impl Loaded {
    pub fn new(syntax: Module, number: usize, memory: &mut Memory) -> Result<Self, Error> {
        if syntax.directive("address_size") != Some("64") {
            return Err(Error::Module("it does not have 64-bit addresses; compile for a 64-bit host".into()));
        }
        let mut items = FxHashMap::default();
        let mut variables = Vec::from_iter(syntax.variables());
        for (index, item) in syntax.items.iter().enumerate() {
            let (name, is_definition) = match item {
                Item::Variable(variable) => (&variable.name, variable.linkage != Some(Linkage::Extern)),
                Item::Function(function) => {
                    function.walk(|statement| variables.extend(as_variable(statement)));
                    (&function.name, function.body.is_some())
                }
                _ => continue,
            };
            if is_definition || !items.contains_key(name) {
                items.insert(name.clone(), index);
            }
        }
        for item in &syntax.items {
            if let Item::Directive(directive) = item
                && let ("alias", &[alias, target]) =
                    (directive.name.as_str(), &Vec::from_iter(directive.arguments())[..])
                && let Some(&index) = items.get(target)
            {
                items.insert(alias.into(), index);
            }
        }
        variables.retain(|v| matches!(v.space, Space::Global | Space::Const) && v.linkage != Some(Linkage::Extern));
        let mut globals = FxHashMap::default();
        for variable in &variables {
            let start = memory.allocate(variable.bytes().saturating_add(variable.alignment().saturating_sub(256)))?;
            let start = start.next_multiple_of(variable.alignment());
            globals.insert(variable.name.clone(), start..start + variable.bytes());
        }
        let mut loaded = Self { syntax: Module::default(), items, globals, number: number as u64 };
        for variable in variables {
            let Some(initial) = &variable.initial else { continue };
            let bytes = memory.bytes(loaded.globals[&variable.name].start, variable.bytes())?;
            let problem = |problem| Error::Module(format!("the initial value of {} {problem}", variable.name));
            loaded.fill(&syntax, bytes, initial, variable, 0).map_err(problem)?;
        }
        loaded.syntax = syntax;
        Ok(loaded)
    }

    fn fill(
        &self,
        syntax: &Module,
        bytes: &mut [u8],
        initial: &Initial,
        of: &Variable,
        depth: usize,
    ) -> Result<(), String> {
        let value = match initial {
            Initial::List(values) => {
                let inner =
                    of.dimensions.iter().skip(depth + 1).flatten().fold(1u64, |n, &length| n.saturating_mul(length));
                let elements = if depth < of.dimensions.len() { inner.saturating_mul(of.vector.into()) } else { 1 };
                let mut places = bytes.chunks_mut((elements as usize).saturating_mul(of.ty.bytes()).max(1));
                return values.iter().try_for_each(|value| {
                    self.fill(syntax, places.next().ok_or("is too long")?, value, of, depth + 1)
                });
            }
            Initial::Int(value) => integer_as(*value, of.ty),
            Initial::F32(bits) => float_as((*bits).into(), Format::SINGLE, of.ty),
            Initial::F64(bits) => float_as(*bits, Format::DOUBLE, of.ty),
            Initial::Address { name, generic, offset, mask } => {
                let function = self.items.get(name).filter(|&&item| matches!(syntax.items[item], Item::Function(_)));
                let is_constant =
                    |&item: &usize| matches!(&syntax.items[item], Item::Variable(it) if it.space == Space::Const);
                let window =
                    if *generic && self.items.get(name).is_some_and(is_constant) { CONSTANT_WINDOW } else { 0 };
                let address = self.globals.get(name).map(|range| range.start + window);
                let address = address.or(function.map(|&item| self.function_address(item)));
                let address = address.ok_or(format!("names {name}, which the module does not define"))?;
                let address = address.wrapping_add_signed(*offset);
                mask.map_or(address, |mask| (address & mask).unbounded_shr(mask.trailing_zeros()))
            }
        };
        bytes.iter_mut().zip(value.to_le_bytes()).take(of.ty.bytes()).for_each(|(place, byte)| *place = byte);
        Ok(())
    }

    pub fn function(&self, item: usize) -> Option<&Function> {
        if let Item::Function(function) = &self.syntax.items[item] { Some(function) } else { None }
    }

    pub fn function_address(&self, item: usize) -> u64 {
        FUNCTION_ADDRESSES + (self.number << 32) + item as u64
    }

    /// An instruction's text, its line in the PTX, and its source lines from the innermost outwards.
    pub fn locate(&self, origin: Origin) -> (String, u32, Vec<(String, u32)>) {
        let (mut passed, mut found, mut position) = (0, (String::new(), 0), None);
        let mut callers: FxHashMap<Position, Option<Position>> = FxHashMap::default();
        self.function(origin.function).into_iter().for_each(|function| {
            function.walk(|statement| match statement {
                _ if passed > origin.instruction => {}
                Statement::Loc(loc) => {
                    position = Some(loc.position);
                    callers.insert(loc.position, loc.inlined.as_ref().map(|inlined| inlined.at));
                }
                Statement::Instruction(instruction) => {
                    if passed == origin.instruction {
                        found = (instruction.to_string(), instruction.line);
                    }
                    passed += 1;
                }
                _ => {}
            });
        });
        let files = self.syntax.files();
        let chain = std::iter::successors(position, |position| callers.remove(position).flatten());
        let source = chain.filter_map(|at| Some((files.get(&at.file)?.to_string(), at.line)));
        (found.0, found.1, source.collect())
    }
}

fn as_variable(statement: &Statement) -> Option<&Variable> {
    if let Statement::Variable(variable) = statement { Some(variable) } else { None }
}

/// The bits of an integer literal where `ty` is expected.
pub(crate) fn integer_as(value: i64, ty: Type) -> u64 {
    match ty {
        Type::F32 | Type::F64 => float_as((value as f64).to_bits(), Format::DOUBLE, ty),
        Type::Pred => u64::from(value != 0).wrapping_neg(),
        _ => value as u64,
    }
}

/// The bits of a floating-point literal where `ty` is expected.
pub(crate) fn float_as(bits: u64, literal: Format, ty: Type) -> u64 {
    match Format::of(if ty == Type::B32 { Type::F32 } else { ty }) {
        Some(format) if format != literal => format.round(literal.value(bits), Rounding::Nearest),
        _ => bits,
    }
}
