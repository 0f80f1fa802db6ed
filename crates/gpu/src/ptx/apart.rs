//! Handlers that are assembled apart from the program, for the SASS level.

use whyslow_ptx::{Guard, Item, Linkage, Module, Space, Statement};

use super::blanks::Site;
use super::inline::{Inliner, Specialisations};
use super::simplify::instructions;
use super::template::Library;

/// The copy of a handler for a kind of site.
pub(crate) struct Apart {
    /// Declarations, and what depends on no site.
    pub prologue: String,
    /// It expects `%whyslow_counters`, `%whyslow_id`, `%whyslow_line` and the site's own registers to be set.
    pub code: String,
    /// Each store that it uses, with its offset in words from those counters.
    pub slots: Vec<(usize, usize)>,
    pub words: usize,
}

impl Library {
    /// Only threads that pass `condition` run it.
    pub fn copy_apart(
        &self,
        known: &mut Specialisations,
        handler: usize,
        site: &Site,
        condition: Option<&Guard>,
    ) -> Apart {
        let mut inliner = Inliner::apart(self, known);
        let copy = inliner.copy(handler, site, condition);
        let text = |statements: &[Statement]| statements.iter().map(|statement| format!("{statement}\n")).collect();
        Apart {
            words: inliner.words,
            prologue: text(&inliner.into_prologue()),
            code: text(&copy.code),
            slots: copy.slots,
        }
    }

    /// Whether its body is empty, whatever the site.
    pub fn is_empty(&self, handler: usize) -> bool {
        instructions(&self.templates[handler].lines).all(|instruction| instruction.opcode == "bra")
    }

    pub fn overwrites(&self, handler: usize) -> bool {
        let mut targets = instructions(&self.templates[handler].lines).filter_map(|it| it.operands.first());
        targets.any(|target| target.to_string() == "%whyslow_value")
    }

    /// What keeps these handlers from the SASS level, if anything does.
    pub fn needs_ptx_level(&self) -> Option<&'static str> {
        let mut all = self.templates.iter().flat_map(|template| instructions(&template.lines));
        let is_routine = |it: &whyslow_ptx::Instruction| {
            let is_exact = !it.has("approx") && !it.has("full") || it.has("f64");
            matches!(&*it.opcode, "div" | "rem" | "sqrt" | "rcp" | "rsqrt")
                && is_exact
                && !it.has("u32")
                && !it.has("s32")
        };
        let own = self.templates.iter().flat_map(|template| &template.variables);
        let mut spaces = self.variables().map(|it| it.space).chain(own.map(|it| it.space));
        let has_banks = spaces.any(|space| matches!(space, Space::Shared | Space::Const));
        let found = all.find_map(|it| match &*it.opcode {
            "call" => Some("a handler calls a function that is not inlined"),
            "brx" => Some("a handler jumps through a table"),
            _ => is_routine(it).then_some("a handler takes a root, or divides other than 32-bit integers"),
        });
        found.or(has_banks.then_some("a handler has a __shared__ or __constant__ variable"))
    }

    fn variables(&self) -> impl Iterator<Item = &whyslow_ptx::Variable> {
        self.items.iter().filter_map(|item| if let Item::Variable(variable) = item { Some(variable) } else { None })
    }

    /// A module that holds only the file's own variables, and their names.
    pub fn variables_apart(&self) -> (String, Vec<String>) {
        let visible =
            self.variables().map(|it| whyslow_ptx::Variable { linkage: Some(Linkage::Visible), ..it.clone() });
        let module = Module { items: visible.map(Item::Variable).collect() };
        let text = format!(".version {}\n.target {}\n.address_size 64\n{module}", self.version, self.target);
        (text, self.variables().map(|variable| variable.name.clone()).collect())
    }
}
