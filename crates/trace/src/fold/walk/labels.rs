//! Logs that name the functions entered and left, and have no PCs.

use super::stack::{Root, Stack};
use super::{After, Walker};
use crate::fold::code::{Role, SiteId};

const MAX_LABELS: usize = 1 << 20;
const MAX_DEPTH: usize = 1 << 18;

impl Walker<'_> {
    /// The time up to `cycle` is the old stack's, except that the very first cycle is the label's.
    pub fn enter_label(mut self, cycle: u64, depth: Option<u32>, name: &str) {
        let is_first = self.core.after == After::Start;
        if !self.reach_label(cycle) {
            return;
        }
        if !is_first {
            self.spend(self.end);
        }
        let depth = depth.unwrap_or_else(|| self.label_depth().saturating_add(1));
        self.close_labels(depth);
        self.open_label(depth, name);
        self.spend(self.end);
        self.catch_up();
    }

    pub fn leave_label(mut self, cycle: u64, depth: Option<u32>, name: &str) {
        if !self.reach_label(cycle) {
            return;
        }
        let label = self.label(name);
        let open = self.core.stack.frames.iter().map(|frame| frame.site).chain([self.core.site]).rev().take(4096);
        let named = open.zip(self.core.label_depths.iter().rev()).find(|&(site, _)| site == label);
        let depth = depth.or(named.map(|(_, &depth)| depth)).unwrap_or_else(|| self.label_depth().saturating_add(1));
        // It was entered before the log began.
        if depth > self.label_depth() {
            self.open_label(depth, name);
        }
        self.spend(self.end);
        self.close_labels(depth);
        self.catch_up();
    }

    fn reach_label(&mut self, cycle: u64) -> bool {
        self.shared.incidents.has_labels = true;
        if !self.reach(cycle) {
            return false;
        }
        if std::mem::replace(&mut self.core.after, After::Retired) == After::Start {
            self.close_labels(0);
        }
        true
    }

    fn label_depth(&self) -> u32 {
        self.core.label_depths.last().copied().unwrap_or(0)
    }

    fn label(&mut self, name: &str) -> SiteId {
        let is_kept = !name.is_empty() && self.shared.code.marker_count() < MAX_LABELS;
        self.shared.code.marker(if is_kept { name } else { "[other labels]" }, Role::Plain)
    }

    fn open_label(&mut self, depth: u32, name: &str) {
        let label = self.label(name);
        if self.core.label_depths.is_empty() || self.core.label_depths.len() == MAX_DEPTH {
            self.core.label_depths.clear();
            self.install(Stack::new(if depth > 1 { Root::Unknown } else { Root::Nothing }, Vec::new()), label);
        } else {
            self.call(label, None);
        }
        self.core.label_depths.push(depth);
        self.fire(self.shared.code.triggers.watch_label(name));
        self.time_labels(Some(name));
    }

    /// Closes the labels at `depth` and deeper.
    fn close_labels(&mut self, depth: u32) {
        let kept = self.core.label_depths.partition_point(|&open| open < depth);
        if kept == 0 {
            let outside =
                self.shared.code.marker(if depth > 1 { "[unknown callers]" } else { "[no label]" }, Role::Marker);
            self.install(Stack::default(), outside);
        } else if kept < self.core.label_depths.len() {
            self.return_to(kept - 1);
        }
        self.core.label_depths.truncate(kept);
        self.time_labels(None);
    }
}
