//! Makes one operation of several: by the description's patterns, and by its addressing modes.

use whyslow_isa::riscv::{IntOp, Kind};
use whyslow_isa::{Fusion, Op, Reg};

use super::flow::as_sum;
use super::graph::{Graph, Value};
use super::regions::Piece;
use super::{PostIncrement, Role};

const STACK_POINTER: Reg = Reg(2);
/// An index is shifted by at most this much.
const MAX_SCALE: i32 = 3;

impl Graph<'_> {
    pub(super) fn combine(&mut self, pieces: &[Piece]) {
        // Addressing modes come first, since they leave no operation at all.
        if self.target.vliw.post_increment != PostIncrement::None {
            self.fold_increments();
        }
        if self.target.vliw.indexed_addressing {
            self.fold_indices();
        }
        pieces.iter().for_each(|piece| self.fuse(piece));
    }

    /// The users of `node` do its work.
    fn absorb(&mut self, node: usize, role: Role) {
        let (inputs, value) = (std::mem::take(&mut self.nodes[node].inputs), Value::Result(node));
        self.nodes[node].role = role;
        for user in self.nodes[node + 1..].iter_mut().filter(|user| user.values().any(|it| it == value)) {
            user.inputs.retain(|&input| input != value);
            user.data.take_if(|data| *data == value);
            user.inputs.extend(&inputs);
        }
    }

    fn fuse(&mut self, piece: &Piece) {
        let (flow, machine) = (self.flow, self.target.machine);
        let range = flow.blocks[piece.block].range.clone();
        let Some(first) = self.nodes.iter().position(|node| node.at == Some(range.start)) else { return };
        let insn_at = |address| flow.index_of(address).map(|at| flow.insns[at]);
        for found in machine.fused_matches(flow.addresses[range.start], &flow.insns[range.clone()], &insn_at) {
            if found.absorbed.iter().chain([&found.root]).any(|at| self.nodes[first + at].role != Role::Plain) {
                continue;
            }
            let op = Op { fusion: Fusion::Described(found.instruction as u8), ..flow.ops[range.start + found.root] };
            let root = &mut self.nodes[first + found.root];
            (root.role, root.timing) = (Role::Fused(found.instruction), *machine.pipeline.timing(&op));
            for at in found.absorbed {
                self.absorb(first + at, Role::Absorbed(found.instruction));
                self.rebase(first + at, first + found.root);
            }
        }
    }

    /// Accesses that went back to the `absorbed` node for their pointer, past a final addition, use `root` after all.
    fn rebase(&mut self, absorbed: usize, root: usize) {
        for user in &mut self.nodes[root + 1..] {
            if user.address.is_some_and(|address| address.0 == Value::Result(absorbed)) {
                user.inputs = vec![Value::Result(root)];
            }
        }
    }

    /// Each access can advance its pointer once.
    fn fold_increments(&mut self) {
        let mut pointers: Vec<Value> =
            self.nodes.iter().filter(|node| node.guard.is_none()).filter_map(|node| Some(node.address?.0)).collect();
        for index in 0..self.nodes.len() {
            let (node, Some(insn)) = (&self.nodes[index], self.insn(index)) else { continue };
            if node.role != Role::Plain || node.guard.is_some() || node.dest == Some(STACK_POINTER) {
                continue;
            }
            let in_place = |number: u8| insn.rd == number;
            let advanced = match (as_sum(insn), &node.inputs[..]) {
                (Some((Some(_), step)), _) if step != 0 && (in_place(insn.rs1) || self.ends_lap(index)) => {
                    node.result.0
                }
                (None, &[first, second]) if insn.kind == Kind::Reg(IntOp::Add) => {
                    let (pointer, step) = if in_place(insn.rs2) { (second, first) } else { (first, second) };
                    let is_modifier = matches!(step, Value::Entry(_)) && self.step(step) == Some(0);
                    if self.target.vliw.post_increment != PostIncrement::Any || !is_modifier {
                        continue;
                    }
                    self.sum(pointer).0
                }
                _ => continue,
            };
            if let Some(access) = pointers.iter().position(|&pointer| pointer == advanced) {
                pointers.swap_remove(access);
                self.nodes[index].role = Role::PostIncrement;
                self.nodes[index].timing.latency = 1;
            }
        }
    }

    /// Whether the next lap finds this node's result where this lap found its operand.
    fn ends_lap(&self, node: usize) -> bool {
        let Value::Entry(register) = self.nodes[node].result.0 else { return false };
        self.last[usize::from(register.0)] == Value::Result(node)
    }

    fn fold_indices(&mut self) {
        for sum in 0..self.nodes.len() {
            let Some(Kind::Reg(op)) = self.insn(sum).map(|insn| insn.kind) else { continue };
            let is_address = |user: usize| {
                let user = &self.nodes[user];
                user.address == Some((Value::Result(sum), 0)) && user.data != Some(Value::Result(sum))
            };
            let adds = matches!(op, IntOp::Add | IntOp::Sh1add | IntOp::Sh2add | IntOp::Sh3add);
            if !adds || self.nodes[sum].inputs.len() != 2 || !self.serves_only(sum, is_address) {
                continue;
            }
            let scales = |&value: &Value| {
                let Value::Result(shift) = value else { return None };
                let insn = self.insn(shift)?;
                let fits = op == IntOp::Add && insn.kind == Kind::Imm(IntOp::Sll) && insn.imm <= MAX_SCALE;
                (fits && self.serves_only(shift, |user| user == sum)).then_some(shift)
            };
            if let Some(shift) = self.nodes[sum].inputs.iter().find_map(scales) {
                self.absorb(shift, Role::Index);
            }
            self.absorb(sum, Role::Index);
        }
    }

    /// Whether `node` is an operation of its own with users, all of which are `chosen`.
    fn serves_only(&self, node: usize, chosen: impl Fn(usize) -> bool) -> bool {
        let uses = |&user: &usize| self.nodes[user].values().any(|value| value == Value::Result(node));
        let mut users = (node + 1..self.nodes.len()).filter(uses).peekable();
        self.nodes[node].role == Role::Plain
            && !self.nodes[node].is_live_out
            && users.peek().is_some()
            && users.all(chosen)
    }
}
