//! Reads a function of the program: what each instruction is, where it came from, and where blocks begin.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_ptx::{self as ptx, Function, Loc, Module, Names, Operand, Position, Statement, Type};

use crate::placement::{Base, Details, Hidden};
use crate::site::{Classes, Code, Frame, Instruction, Register, Space};

/// What all functions of a module refer to.
pub(super) struct Surroundings<'a> {
    files: FxHashMap<u32, &'a str>,
    inlined_names: FxHashMap<&'a str, String>,
    variables: FxHashMap<&'a str, ptx::Space>,
    /// Functions that the driver supplies.
    external: FxHashSet<&'a str>,
}

impl<'a> Surroundings<'a> {
    pub fn of(module: &'a Module) -> Self {
        let external = module.functions().filter(|function| function.linkage == Some(ptx::Linkage::Extern));
        Self {
            files: module.files(),
            inlined_names: module.debug_strings(),
            variables: module.variables().map(|variable| (variable.name.as_str(), variable.space)).collect(),
            external: external.map(|function| function.name.as_str()).collect(),
        }
    }
}

pub(super) struct Described {
    pub code: Code,
    pub details: Vec<Details>,
    /// The instructions of each call, from its first argument to its last result. Nothing may come between them.
    pub calls: Vec<Range<usize>>,
    /// The labels that instructions and tables name.
    pub named_labels: FxHashSet<String>,
}

pub(super) fn describe(function: &Function, surroundings: &Surroundings, first_id: usize) -> Described {
    let (mut targets, mut tables, mut label) = (FxHashSet::default(), FxHashMap::default(), "");
    function.walk(|statement| match statement {
        Statement::Label(name) => label = name,
        Statement::Instruction(jump) if jump.opcode == "bra" => {
            targets.extend(jump.operands.iter().filter_map(name_of))
        }
        Statement::Directive(table) if table.name != "pragma" => {
            let entries: Vec<_> = table.arguments().collect();
            targets.extend(entries.iter().filter(|_| table.name == "branchtargets"));
            tables.insert(label, entries);
        }
        _ => {}
    });
    let named_labels = targets.iter().chain(tables.keys()).map(|&label| label.to_owned()).collect();
    let code = Code { name: function.name.clone(), first_id, ..Code::default() };
    let mut reader = Reader {
        function,
        surroundings,
        targets,
        tables,
        names: Names::default(),
        frame: 0,
        frames: FxHashMap::default(),
        latest: FxHashMap::default(),
        begins_block: true,
        described: Described { code, details: Vec::new(), calls: Vec::new(), named_labels },
    };
    reader.locate(&Loc { position: Position::default(), inlined: None });
    function.parameters.iter().chain(&function.returns).for_each(|parameter| reader.declare(parameter));
    reader.scope(function.body.as_deref().unwrap_or_default());
    reader.described
}

fn name_of(operand: &Operand) -> Option<&str> {
    if let Operand::Name(name) = operand { Some(name) } else { None }
}

struct Reader<'a> {
    function: &'a Function,
    surroundings: &'a Surroundings<'a>,
    targets: FxHashSet<&'a str>,
    tables: FxHashMap<&'a str, Vec<&'a str>>,
    /// Each variable's space and its width in bits.
    names: Names<(ptx::Space, u32)>,
    frame: usize,
    frames: FxHashMap<Frame, usize>,
    /// The frame that each position last stood for.
    latest: FxHashMap<Position, usize>,
    begins_block: bool,
    described: Described,
}

impl Reader<'_> {
    fn declare(&mut self, variable: &ptx::Variable) {
        let bits = match variable.ty {
            _ if variable.vector != 1 => u32::MAX,
            Type::Pred => 1,
            ty => 8 * ty.bytes() as u32,
        };
        self.names.declare(variable, (variable.space, bits));
    }

    fn scope(&mut self, body: &[Statement]) {
        self.names.enter();
        // The first instruction of the call that may be under way, and whether its `call` has been seen.
        let (mut start, mut has_called) = (self.described.details.len(), false);
        for statement in body {
            let here = self.described.details.len();
            let passes = |opcode| matches!(statement, Statement::Instruction(it) if it.opcode == opcode && it.space() == Some(ptx::Space::Param));
            let is_call = matches!(statement, Statement::Instruction(it) if it.opcode == "call");
            let is_neutral = match statement {
                Statement::Label(label) => !self.targets.contains(label.as_str()),
                other => !matches!(other, Statement::Instruction(_) | Statement::Scope(_)),
            };
            if has_called && !is_neutral && !passes("ld") {
                self.end_call(start);
                (start, has_called) = (here, false);
            }
            match statement {
                Statement::Label(_) => self.begins_block |= !is_neutral,
                Statement::Variable(variable) => self.declare(variable),
                Statement::Instruction(instruction) => self.instruction(instruction),
                Statement::Loc(loc) => self.locate(loc),
                Statement::Scope(inner) => self.scope(inner),
                Statement::Directive(_) => {}
            }
            has_called |= is_call;
            if !(has_called || is_neutral || passes("st")) {
                start = self.described.details.len();
            }
        }
        if has_called {
            self.end_call(start);
        }
        self.names.leave();
    }

    /// Threads may end in a callee, so what follows is a block of its own.
    fn end_call(&mut self, start: usize) {
        self.described.calls.push(start..self.described.details.len());
        self.begins_block = true;
    }

    fn locate(&mut self, loc: &Loc) {
        let (host, function) = match &loc.inlined {
            None => (None, self.function.name.clone()),
            Some(inlined) => {
                let known = self.latest.get(&inlined.at).copied();
                let host = known.unwrap_or_else(|| self.intern(None, self.function.name.clone(), inlined.at));
                let name = self.surroundings.inlined_names.get(inlined.function.as_str());
                (Some(host), name.unwrap_or(&inlined.function).clone())
            }
        };
        self.frame = self.intern(host, function, loc.position);
        self.latest.insert(loc.position, self.frame);
    }

    fn intern(&mut self, host: Option<usize>, function: String, position: Position) -> usize {
        let file = self.surroundings.files.get(&position.file).copied().unwrap_or_default().to_owned();
        let frames = &mut self.described.code.frames;
        *self.frames.entry(Frame { host, function, file, line: position.line }).or_insert_with_key(|frame| {
            frames.push(frame.clone());
            frames.len() - 1
        })
    }

    fn registers(&self, names: Vec<&str>) -> Vec<Register> {
        let mut registers: Vec<Register> = Vec::new();
        for name in names {
            if let Some((&(ptx::Space::Reg, bits), _)) = self.names.find(name)
                && registers.iter().all(|register| register.name != name)
            {
                registers.push(Register { name: name.to_owned(), bits });
            }
        }
        registers
    }

    fn instruction(&mut self, instruction: &ptx::Instruction) {
        let opcode = instruction.opcode.as_str();
        let mut details = Details {
            guard: instruction.guard.clone(),
            operands: self.registers(instruction.read()),
            results: self.registers(instruction.written()),
            ends_thread: opcode == "exit" || (opcode == "ret" && self.function.is_kernel),
            begins_block: self.begins_block,
            hidden: hidden_traffic(instruction).map(Hidden::Traffic).into_iter().collect(),
            ..Details::default()
        };
        let mut classes = classes(instruction);
        classes |= if details.operands.is_empty() { 0 } else { Classes::READS };
        classes |= if details.results.is_empty() { 0 } else { Classes::WRITES };
        let (mut space, mut width) = (Space::None, 0);
        if classes & Classes::MEMORY != 0 {
            (details.base, details.offset) = self.address(instruction);
            width = instruction.types().last().map_or(0, |ty| ty.bytes() * instruction.vector()) as u32;
            space = match instruction.space() {
                Some(ptx::Space::Global) => Space::Global,
                Some(ptx::Space::Shared) => Space::Shared,
                Some(ptx::Space::Local) => Space::Local,
                Some(_) => Space::Constant,
                None => Space::Generic,
            };
        }
        match (opcode, &instruction.operands[..]) {
            ("brx", [index, Operand::Name(table)]) => {
                let (entries, mut firsts) = (self.tables.get(table.as_str()), FxHashMap::default());
                let entries = entries.into_iter().flatten().enumerate();
                details.table =
                    Some((index.clone(), entries.map(|(at, label)| *firsts.entry(label).or_insert(at)).collect()));
            }
            ("call", operands) => {
                let callee = operands.iter().find_map(name_of).unwrap_or_default();
                classes |= if self.names.find(callee).is_some() { Classes::INDIRECT } else { 0 };
                details.hidden.extend(self.surroundings.external.get(callee).map(|&name| Hidden::Callee(name.into())));
            }
            _ => {}
        }
        hide_registers(instruction, &mut details);
        // A call's block goes on to take its results.
        self.begins_block = opcode != "call" && classes & Classes::ENDS_BLOCK != 0;
        let modifiers = instruction.modifiers.iter().map(String::as_str);
        self.described.details.push(details);
        self.described.code.instructions.push(Instruction {
            text: instruction.to_string().trim_end_matches(';').to_owned(),
            frame: self.frame,
            uncounted: None,
            opcode: [opcode].into_iter().chain(modifiers).collect::<Vec<_>>().join("."),
            classes: Classes(classes),
            space,
            width,
            is_guarded: instruction.guard.is_some(),
        });
    }

    fn address(&self, instruction: &ptx::Instruction) -> (Base, i64) {
        let found = instruction.operands.iter().find_map(|operand| match operand {
            Operand::Address { base, offset } => Some((base.as_deref(), *offset)),
            _ => None,
        });
        let (name, offset) = found.unwrap_or_default();
        let base = name.map_or(Base::Zero, |name| match self.names.find(name) {
            Some((&(ptx::Space::Reg, bits), _)) => Base::Register(Register { name: name.to_owned(), bits }),
            Some((&(space, _), _)) => Base::Variable(name.to_owned(), space),
            None => {
                Base::Variable(name.to_owned(), *self.surroundings.variables.get(name).unwrap_or(&ptx::Space::Global))
            }
        });
        (base, offset)
    }
}

/// Takes out the registers that a handler cannot be given.
fn hide_registers(instruction: &ptx::Instruction, details: &mut Details) {
    let is_asynchronous = matches!(instruction.opcode.as_str(), "wgmma" | "tcgen05");
    let count = details.operands.len() + details.results.len();
    for registers in [&mut details.operands, &mut details.results] {
        registers.retain(|register| register.bits <= 64 && !is_asynchronous);
    }
    if details.operands.len() + details.results.len() < count {
        let reason = if is_asynchronous { "registers used asynchronously" } else { "a register wider than 64 bits" };
        details.hidden.push(Hidden::Registers(reason));
    }
}

/// Traffic that is not one address and width for each thread.
fn hidden_traffic(instruction: &ptx::Instruction) -> Option<&'static str> {
    let has = |modifier| instruction.has(modifier);
    let has_address =
        instruction.operands.iter().any(|it| matches!(it, Operand::Address { .. } | Operand::Coordinates(_)));
    Some(match instruction.opcode.as_str() {
        "wgmma" if has("mma_async") => "a tensor core's read of shared memory",
        _ if !has_address => return None,
        "cp" if has("tensor") => "a tensor copy",
        "cp" | "st" if has("bulk") => "a bulk copy",
        "cp" if !has("mbarrier") => "an asynchronous copy",
        "st" | "red" if has("async") => "an asynchronous store",
        "ld" | "ldu" | "st" | "atom" | "red" | "txq" | "suq" => return None,
        "tex" | "tld4" => "a texture fetch",
        "suld" | "sust" | "sured" => "a surface access",
        "wmma" | "ldmatrix" | "stmatrix" | "tcgen05" => "a matrix load or store",
        "prefetch" | "prefetchu" => "a prefetch",
        "mbarrier" | "cp" => "a barrier in shared memory",
        _ => "an access of another kind",
    })
}

fn classes(instruction: &ptx::Instruction) -> u32 {
    let is_plain_access = instruction.space() != Some(ptx::Space::Param) && hidden_traffic(instruction).is_none();
    let branch = if instruction.guard.is_some() { Classes::BRANCH } else { 0 };
    match instruction.opcode.as_str() {
        "ld" | "ldu" if is_plain_access => Classes::MEMORY | Classes::LOAD,
        "st" if is_plain_access => Classes::MEMORY | Classes::STORE,
        "atom" | "red" if is_plain_access => Classes::MEMORY | Classes::ATOMIC,
        "bra" | "ret" | "exit" | "trap" => Classes::CONTROL | branch,
        "brx" => Classes::CONTROL | Classes::BRANCH | Classes::INDIRECT,
        "call" => Classes::CONTROL | Classes::CALL,
        "bar" | "barrier" | "mbarrier" => Classes::BARRIER,
        "vote" | "shfl" | "match" | "redux" | "activemask" | "elect" => Classes::WARP,
        "mma" | "wmma" | "wgmma" | "tcgen05" | "ldmatrix" | "stmatrix" | "movmatrix" => Classes::TENSOR,
        "tex" | "tld4" | "txq" | "suld" | "sust" | "sured" | "suq" => Classes::TEXTURE,
        "cp" => Classes::COPY,
        "ld" | "st" | "red" | "mov" | "selp" | "slct" => 0,
        _ if instruction.types().any(Type::is_float) => Classes::FLOATING,
        _ => 0,
    }
}
