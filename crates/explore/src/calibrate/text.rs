//! Writes the description: the base's keys, with a comment on each that was measured.

use toml_edit::visit_mut::{self, VisitMut};
use toml_edit::{DocumentMut, Item, KeyMut, Table};
use whyslow_machine::{Error, Machine};

use super::settings::Setting;

const FILE: &str = "host.toml";

pub fn lay_over(base: &Machine, settings: &[Setting]) -> Result<Machine, Error> {
    let value = |key| settings.iter().find(|setting| setting.key == key).map_or("?", |setting| &setting.value);
    let [clock, width, window] = ["clock", "out_of_order.dispatch_width", "out_of_order.window"].map(value);
    let summary = format!("summary=This computer: {clock}, {width} wide, window of {window}; based on {}", base.name);
    let overrides = settings.iter().map(|setting| format!("{}={}", setting.key, setting.value));
    let overrides: Vec<String> = overrides.chain([summary, "default=absent".into()]).collect();
    let mut document: DocumentMut =
        Machine::parse(FILE, &base.text, &overrides)?.text.parse().expect("a machine's text is TOML");
    // A class that the base leaves to `default` has become a table of its own.
    document["ops"].as_table_like_mut().into_iter().flat_map(|ops| ops.iter_mut()).for_each(|(_, op)| op.make_value());
    WithoutComments.visit_document_mut(&mut document);
    for setting in settings.iter().filter(|setting| !setting.note.is_empty()) {
        annotate(document.as_item_mut(), setting);
    }
    let heading = format!(
        "# This computer, as `whyslow machine calibrate` found it. `-m host` loads this file, and you may edit it.\n\
         # The processor itself reported `cpu`, `features` and the geometry of its caches. Keys with a comment were\n\
         # measured, and the rest are those of `{}`. docs/machines.md explains the keys.\n\n",
        base.name
    );
    Machine::parse(FILE, &(heading + &document.to_string()), &[])
}

/// Adds the note to the line that holds the key.
fn annotate(mut item: &mut Item, setting: &Setting) {
    for name in setting.key.split('.') {
        if item.is_table() {
            item = &mut item[name];
        }
    }
    let Some(decor) = item.as_value_mut().map(|value| value.decor_mut()) else { return };
    let earlier = decor.suffix().and_then(|suffix| suffix.as_str()).filter(|suffix| suffix.contains('#'));
    let start = earlier.map_or(" # Measured: ".into(), |earlier| format!("{earlier}, "));
    decor.set_suffix(start + &setting.note);
}

/// The base's comments speak of another processor.
struct WithoutComments;

impl VisitMut for WithoutComments {
    fn visit_table_mut(&mut self, table: &mut Table) {
        table.decor_mut().clear();
        visit_mut::visit_table_mut(self, table);
    }

    fn visit_table_like_kv_mut(&mut self, mut key: KeyMut<'_>, item: &mut Item) {
        key.leaf_decor_mut().clear();
        if let Some(value) = item.as_value_mut() {
            value.decor_mut().clear();
        }
        self.visit_item_mut(item);
    }
}
