//! Finds a description by name or path.

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};

use whyslow_isa::Isa;
use whyslow_manners::read_settings;

use crate::settings::Settings;
use crate::{Board, Error, Machine, schema};

/// The name and text of each file in `machines/`.
const SHIPPED: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/shipped.rs"));

/// The name of the calibrated description of this computer.
const HOST: &str = "host";

impl Machine {
    /// Where this user keeps the description that is called `host`.
    pub fn host_path() -> Result<PathBuf, Error> {
        let chosen = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
        let folder = chosen.or_else(|| Some(env::home_dir()?.join(".config")));
        Ok(folder.ok_or(Error::NoConfigurationFolder)?.join("whyslow/host.toml"))
    }

    /// Loads a shipped machine, `host` or a TOML file, then applies `KEY=VALUE` overrides in order.
    pub fn load(name_or_path: &str, overrides: &[String]) -> Result<Self, Error> {
        if let Some((name, text)) = SHIPPED.iter().find(|(name, _)| name.eq_ignore_ascii_case(name_or_path)) {
            let file = format!("{name}.toml");
            return Self::parse(&file, text, overrides)
                .or_else(|error| Self::without_plic(&file, text, overrides).ok_or(error));
        }
        let mut path = PathBuf::from(name_or_path);
        if name_or_path.eq_ignore_ascii_case(HOST) {
            match Self::host_path()? {
                calibrated if calibrated.exists() => path = calibrated,
                missing if !path.is_file() => return Err(Error::NotCalibrated(missing)),
                _ => {}
            }
        }
        if !name_or_path.contains(['/', '.']) && !path.exists() {
            let shipped = Self::shipped_names().collect::<Vec<_>>().join(", ");
            return Err(Error::UnknownMachine { name: name_or_path.to_owned(), shipped });
        }
        let text = File::open(&path)
            .and_then(read_settings)
            .map_err(|cause| Error::Unreadable { path: path.clone(), cause })?;
        Self::parse(&path.to_string_lossy(), &text, overrides)
    }

    /// A shipped machine's PLIC, which the user never asked for, gives way to their RAM, CLINT or UART.
    fn without_plic(file: &str, text: &str, overrides: &[String]) -> Option<Self> {
        if overrides.iter().any(|assignment| assignment.trim_start().starts_with("board.plic")) {
            return None;
        }
        let plic = Self::parse(file, text, &[]).ok()?.board.plic?;
        let mut overrides = overrides.to_vec();
        overrides.push("board.plic=absent".into());
        let machine = Self::parse(file, text, &overrides).ok()?;
        let devices = machine.board.devices().filter(|(what, _)| *what != "stub").map(|(_, range)| range);
        let is_displaced = devices
            .chain(machine.board.ram.clone())
            .any(|range| range.start < plic + Board::PLIC_BYTES && plic < range.end);
        is_displaced.then_some(machine)
    }

    /// Reads a description from `text`. `file` names it in messages, and its stem names the machine.
    pub fn parse(file: &str, text: &str, overrides: &[String]) -> Result<Self, Error> {
        let mut settings = Settings::parse(file, text)?;
        for assignment in overrides {
            settings.apply(assignment)?;
        }
        let name = Path::new(file).file_stem().unwrap_or_default().to_string_lossy();
        schema::machine(&name, &mut settings)
    }

    /// The names of the machines built into whyslow, in alphabetical order.
    pub fn shipped_names() -> impl Iterator<Item = &'static str> {
        SHIPPED.iter().map(|&(name, _)| name)
    }

    /// The name of the shipped machine that runs programs of this instruction set unless the user chooses another.
    pub fn default_for(isa: Isa) -> Result<&'static str, Error> {
        // Loading every description would slow each start. A test holds this to what loading finds.
        let marks = [format!("isa = \"{isa}\"").to_lowercase(), "default = true".into()];
        let is_marked = |text: &str| marks.iter().all(|mark| text.lines().any(|line| line == mark));
        SHIPPED.iter().find(|(_, text)| is_marked(text)).map(|&(name, _)| name).ok_or(Error::NoDefault(isa))
    }
}
