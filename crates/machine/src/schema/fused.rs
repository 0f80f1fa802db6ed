//! The keys of fused instructions, apart from their timing, which each kind of core reads as it does a class's.

use whyslow_isa::{Class, Isa};

use crate::Fused;
use crate::fusion::Pattern;
use crate::settings::Settings;

const MAX_FUSED: usize = 64;
const EXAMPLE: &str = "add(mul(a, b), c)";

pub(super) fn instructions(s: &mut Settings, isa: Isa) -> Vec<Fused> {
    let names = super::riscv_tables(s, "fused", isa, MAX_FUSED);
    names.into_iter().map(|name| instruction(s, name)).collect()
}

fn instruction(s: &mut Settings, name: String) -> Fused {
    let key = |key: &str| format!("fused.{name}.{key}");
    let expected = format!("a pattern like \"{EXAMPLE}\"");
    let text = s.get(&key("pattern"), || expected.clone(), |value| value.as_str().map(String::from));
    let pattern = Pattern::parse(text.as_deref().unwrap_or(EXAMPLE)).unwrap_or_else(|defect| {
        s.reject(&key("pattern"), &[], &format!("{expected}: {defect}"));
        Pattern::parse(EXAMPLE).expect("the example is valid")
    });
    if !s.has(&key("latency")) {
        s.reject(&key("latency"), &[], "the cycles from its issue to its result");
    }
    let computes = |class: &Class| {
        matches!(class, Class::Alu | Class::Shift | Class::Mul | Class::MulHigh | Class::Div)
            || (Class::FloatAdd32..=Class::IntToFloat).contains(class)
    };
    let classes: Vec<_> = Class::ALL.into_iter().filter(computes).map(|class| (class.name(), class)).collect();
    let like = s.optional(&key("like"), |s, key| s.choice(key, &classes)).unwrap_or(pattern.class());
    Fused { name, pattern, like }
}
