//! Calls. Arguments and results travel as lists of 32-bit words, whether the callee is inlined or not.

use rustc_hash::FxHashSet;
use whyslow_ptx::{Function, Initial, Instruction, Operand, Space, Statement, Type, Variable};

use super::builder::{Binding, Builder, Scope};
use super::ir::{Access, Action, Transfer, Value};
use super::operands::{MALFORMED, narrow};
use super::{Refusal, Unit};
use crate::MAX_PARAMETER_BYTES;
use crate::run::Builtin;

/// A callee of at most this many instructions is inlined, until its caller has grown to the second limit.
const INLINED_CALLEE: usize = 300;
const INLINED_CALLER: usize = 50_000;
/// Instrumentation is always worth inlining, as its arguments are mostly constants.
const INSTRUMENTED_CALLER: usize = 2_000_000;
const INLINED_DEPTH: usize = 12;

fn is_instrumentation(function: &Function) -> bool {
    function.name.contains("whyslow")
}

fn word_count(variable: &Variable) -> usize {
    variable.bytes().min(MAX_PARAMETER_BYTES).div_ceil(4) as usize
}

/// Calls `visit` with each name whose address or value a `mov` or `cvta` takes.
fn moved_names<'m>(function: &'m Function, mut visit: impl FnMut(&'m str)) {
    function.walk(|statement| {
        if let Statement::Instruction(instruction) = statement
            && let ("mov" | "cvta", [_, Operand::Name(name) | Operand::Offset(name, _)]) =
                (instruction.opcode.as_str(), &instruction.operands[..])
        {
            visit(name);
        }
    });
}

impl Unit<'_> {
    fn require(&mut self, item: usize) {
        let is_callable = self.module.function(item).is_some_and(|f| f.body.is_some() && !f.is_kernel);
        if is_callable && !self.functions.contains(&item) {
            self.functions.push(item);
        }
    }

    /// An indirect call may reach any function whose address the module takes.
    fn require_addressed(&mut self) {
        if std::mem::replace(&mut self.calls_indirectly, true) {
            return;
        }
        let module = self.module;
        let mut names = Vec::new();
        module.syntax.functions().for_each(|function| moved_names(function, |name| names.push(name)));
        let mut initials: Vec<&Initial> = module.syntax.variables().flat_map(|variable| &variable.initial).collect();
        while let Some(initial) = initials.pop() {
            match initial {
                Initial::List(values) => initials.extend(values),
                Initial::Address { name, .. } => names.push(name),
                _ => {}
            }
        }
        names.iter().filter_map(|name| module.items.get(*name)).for_each(|&item| self.require(item));
    }

    fn size(&mut self, item: usize, function: &Function) -> usize {
        *self.sizes.entry(item).or_insert_with(|| {
            let mut size = 0;
            function.walk(|statement| size += usize::from(matches!(statement, Statement::Instruction(_))));
            size
        })
    }
}

impl<'m> Builder<'_, 'm> {
    /// Lowers a function that is called, not inlined.
    pub fn callable(&mut self, item: usize, function: &'m Function) -> Result<(), Refusal> {
        let words = function.parameters.iter().map(word_count).sum();
        self.body.parameters = (0..words).map(|_| self.register(false)).collect();
        let arguments: Vec<Value> = self.body.parameters.iter().copied().map(Value::Register).collect();
        let results = self.expand(item, function, &arguments, None)?;
        self.end(Transfer::Return, results, Vec::new());
        Ok(())
    }

    /// Lowers a function's text at the current place, and returns the words of its results.
    fn expand(
        &mut self,
        item: usize,
        function: &'m Function,
        arguments: &[Value],
        caller: Option<u32>,
    ) -> Result<Vec<Value>, Refusal> {
        let mut scope = Scope::default();
        (scope.item, scope.caller, scope.return_block) = (item, caller, Some(self.new_block()));
        scope.is_instrumentation = self.scope.is_instrumentation || is_instrumentation(function);
        let (outer, frame_top) = (std::mem::replace(&mut self.scope, scope), self.frame_top);
        self.inlining.push(item);
        let results = self.function_text(function, arguments);
        self.inlining.pop();
        (self.scope, self.frame_top) = (outer, frame_top);
        results
    }

    fn function_text(&mut self, function: &'m Function, mut arguments: &[Value]) -> Result<Vec<Value>, Refusal> {
        let mut addressed = FxHashSet::default();
        moved_names(function, |name| _ = addressed.insert(name));
        for parameter in &function.parameters {
            let words = arguments.split_off(..word_count(parameter)).ok_or("its arguments do not fit the callee")?;
            if parameter.space == Space::Param && addressed.contains(parameter.name.as_str()) {
                self.spill(parameter, words)?;
            } else {
                self.declare(parameter)?;
                self.scatter(&Operand::Name(parameter.name.clone()), words)?;
            }
        }
        function.returns.iter().try_for_each(|result| self.declare(result).map(drop))?;
        self.statements(function.body.as_deref().unwrap_or_default())?;
        self.continue_at(self.scope.return_block.ok_or(MALFORMED)?);
        let mut results = Vec::new();
        for result in &function.returns {
            results.extend(self.gather(&Operand::Name(result.name.clone()), Some(result))?);
        }
        Ok(results)
    }

    fn spill(&mut self, parameter: &Variable, words: &[Value]) -> Result<(), Refusal> {
        let padded =
            Variable { ty: Type::B32, vector: 1, dimensions: vec![Some(words.len() as u64)], ..parameter.clone() };
        let offset = self.frame_place(&padded)?;
        self.scope.names.declare(parameter, Binding::Frame(offset));
        let address = self.frame_address(offset)?;
        for (offset, &word) in (0..).step_by(4).zip(words) {
            let access = Access { space: Some(Space::Local), offset, bytes: 4, alignment: 4, stride: 4 };
            self.effect(Action::Store(access), vec![address, word]);
        }
        Ok(())
    }

    /// The words of an argument.
    fn gather(&mut self, operand: &Operand, formal: Option<&Variable>) -> Result<Vec<Value>, Refusal> {
        let mut words = match operand {
            Operand::Name(name) => match self.binding(name)?.0 {
                Binding::Words { group, count } => (0..count).map(|index| self.word(group, index)).collect(),
                _ => self.value(name).and_then(|value| self.words_of(value))?,
            },
            _ => self
                .source(operand, formal.map_or(Type::B32, |formal| formal.ty))
                .and_then(|value| self.words_of(value))?,
        };
        words.resize(formal.map_or(words.len(), word_count), narrow(0));
        Ok(words)
    }

    fn scatter(&mut self, operand: &Operand, words: &[Value]) -> Result<(), Refusal> {
        let Operand::Name(name) = operand else { return Err(MALFORMED.into()) };
        match (self.binding(name)?.0, words) {
            (Binding::Words { group, .. }, _) => {
                for (index, &word) in (0..).zip(words) {
                    let register = self.named_register((group, index, 0), false);
                    self.step_into(register, Action::Copy, vec![word]);
                }
                Ok(())
            }
            (_, &[word]) => self.assign(operand, word, Type::B32),
            (_, [_, _]) => self.compute("pack.b32", words).and_then(|value| self.assign(operand, value, Type::B64)),
            _ => Err(MALFORMED.into()),
        }
    }

    pub fn call(&mut self, instruction: &Instruction) -> Result<(), Refusal> {
        let (results, rest) = match &instruction.operands[..] {
            [Operand::List(results), rest @ ..] => (&results[..], rest),
            rest => (&[][..], rest),
        };
        let (name, arguments) = match rest {
            [Operand::Name(name), Operand::List(arguments), ..] => (name, &arguments[..]),
            [Operand::Name(name), ..] => (name, &[][..]),
            _ => return Err(MALFORMED.into()),
        };
        let module = self.unit.module;
        let item = module.items.get(name).filter(|_| self.scope.names.find(name).is_none());
        let callee = item.and_then(|&item| Some((item, module.function(item)?)));
        let mut words = Vec::new();
        for (index, argument) in arguments.iter().enumerate() {
            words.extend(self.gather(argument, callee.and_then(|(_, function)| function.parameters.get(index)))?);
        }
        let sizes = results.iter().map(|result| Ok(self.gather(result, None)?.len()));
        let sizes = sizes.collect::<Result<Vec<usize>, Refusal>>()?;
        let returned = match callee {
            Some((_, function)) if function.body.is_none() => self.builtin(name, &words)?,
            Some((item, function)) if self.should_inline(item, function) => {
                let origin = self.origin;
                let returned = self.expand(item, function, &words, Some(origin));
                self.origin = origin;
                returned?
            }
            _ => {
                match callee {
                    Some((item, _)) => self.unit.require(item),
                    None => self.unit.require_addressed(),
                }
                words.insert(0, self.source(&Operand::Name(name.clone()), Type::U64)?);
                self.suspend(Transfer::Call, words, sizes.iter().sum())
            }
        };
        let mut returned = &returned[..];
        for (result, size) in results.iter().zip(sizes) {
            self.scatter(result, returned.split_off(..size).ok_or("its results do not fit the callee")?)?;
        }
        Ok(())
    }

    fn should_inline(&mut self, item: usize, function: &Function) -> bool {
        let is_wanted = if self.scope.is_instrumentation || is_instrumentation(function) {
            self.lowered < INSTRUMENTED_CALLER
        } else {
            self.lowered < INLINED_CALLER && self.unit.size(item, function) <= INLINED_CALLEE
        };
        is_wanted && !function.is_kernel && self.inlining.len() < INLINED_DEPTH && !self.inlining.contains(&item)
    }

    /// A function that the driver would supply.
    fn builtin(&mut self, name: &str, words: &[Value]) -> Result<Vec<Value>, Refusal> {
        let (builtin, pointers) = match (name, words.len()) {
            ("vprintf", 4) => (Builtin::Print, words.to_vec()),
            ("malloc", 2) => (Builtin::Allocate, words.to_vec()),
            ("free", 2) => (Builtin::Free, words.to_vec()),
            // The message, the file, the line and the function.
            ("__assertfail", 9) => (Builtin::Assert, [&words[..5], &[narrow(0)], &words[5..7]].concat()),
            _ => return Err(format!("the function {name} is not in this module")),
        };
        self.unit.uses_heap |= builtin == Builtin::Allocate;
        let sources = pointers.chunks(2).map(|pair| self.compute("pack.b32", pair)).collect::<Result<_, _>>()?;
        let result = self.step(Action::Builtin(builtin), true, sources);
        if builtin == Builtin::Assert {
            self.end(Transfer::Unreachable, Vec::new(), Vec::new());
        }
        self.words_of(result)
    }
}
