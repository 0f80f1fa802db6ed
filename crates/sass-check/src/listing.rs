//! Runs `nvdisasm` and reads what it prints.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use crate::instruction::{BYTES, Instruction};
use crate::operands::number;

pub fn run(nvdisasm: &Path, options: &[&str], cubin: &[u8]) -> Result<String, String> {
    let output = tempfile::NamedTempFile::new()
        .and_then(|mut file| {
            file.write_all(cubin)?;
            Command::new(nvdisasm).args(options).arg(file.path()).output()
        })
        .map_err(|error| format!("cannot run {}: {error}", nvdisasm.display()))?;
    if !output.status.success() || !output.stderr.is_empty() {
        return Err(format!("nvdisasm says: {} ({})", String::from_utf8_lossy(&output.stderr).trim(), output.status));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The instructions of each function's section, from the output of `nvdisasm -c -hex`.
pub fn parse(listing: &str) -> Result<HashMap<&str, Vec<Instruction>>, String> {
    let sections = listing.split("\t.section\t.text.").skip(1);
    sections.map(|text| Ok((text.split(',').next().unwrap_or_default(), parse_section(text)?))).collect()
}

fn parse_section(text: &str) -> Result<Vec<Instruction>, String> {
    let (mut labels, mut found) = (HashMap::new(), Vec::new());
    let mut lines = text.lines().map(str::trim);
    while let Some(line) = lines.next() {
        let address = found.len() as u32 * BYTES;
        if let Some(label) = line.strip_suffix(':') {
            labels.insert(label, address);
        } else if line.starts_with("/*") {
            let parts = split_line(line, lines.next().unwrap_or_default()).filter(|parts| parts.0 == address);
            found.push(parts.ok_or_else(|| format!("nvdisasm prints no instruction at {address:#x}: {line}"))?);
        }
    }
    Ok(found.into_iter().map(|(address, bits, text)| resolve(address, bits, text, &labels)).collect())
}

fn split_line<'a>(first: &'a str, second: &str) -> Option<(u32, u128, &'a str)> {
    let half = |line: &str| u128::from_str_radix(line.rsplit_once("/* 0x")?.1.strip_suffix(" */")?, 16).ok();
    let (address, rest) = first[2..].split_once("*/")?;
    let text = rest.rsplit_once(';')?.0.trim();
    Some((u32::from_str_radix(address, 16).ok()?, half(second)? << 64 | half(first)?, text))
}

/// Puts offsets in place of the section's labels.
fn resolve(address: u32, bits: u128, text: &str, labels: &HashMap<&str, u32>) -> Instruction {
    let (text, note) = text.split_once("(*").unwrap_or((text, ""));
    let table = note.strip_prefix("\"BRANCH_TARGETS ").unwrap_or_default().split([',', '"']);
    let mut targets: Vec<u32> = table.filter_map(|label| labels.get(label).copied()).collect();
    let mnemonic = text.split_whitespace().find(|word| !word.starts_with('@')).unwrap_or_default();
    // The labels of BSSY and WARPSYNC mark where threads meet again: nothing is skipped to get there.
    let jumps = mnemonic.starts_with("BRA") || mnemonic.starts_with("CALL.REL");
    let is_indirect = text.contains(" R") && mnemonic.starts_with("CALL");

    let mut resolved = String::with_capacity(text.len());
    for word in text.split_whitespace() {
        let label = word.strip_prefix("`(").and_then(|word| labels.get(word.strip_suffix(')')?));
        let offset = match label {
            Some(&offset) if !mnemonic.starts_with("CALL.ABS") => Some(offset),
            // The base of an indirect branch is printed relative to the next instruction.
            _ if mnemonic.starts_with("BRX") => number(word).map(|base| (base + i64::from(address + BYTES)) as u32),
            _ => None,
        };
        if !resolved.is_empty() {
            resolved.push(' ');
        }
        match offset {
            Some(offset) => resolved += &format!("`({offset:#x})"),
            None => resolved += word,
        }
        targets.extend(offset.filter(|_| jumps && !is_indirect));
    }
    Instruction::new(address, bits, resolved, targets)
}
