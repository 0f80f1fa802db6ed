//! A command line as data, which one program can print and another read.

use clap::builder::{Resettable, StyledStr};
use clap::{Arg, ArgAction, Command, ValueHint};
use serde::{Deserialize, Serialize};

/// As much of a command as completions and a manual need. It is not enough to parse with.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    name: String,
    about: Option<String>,
    after_help: Option<String>,
    arguments: Vec<Argument>,
    commands: Vec<Outline>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Argument {
    id: String,
    short: Option<char>,
    long: Option<String>,
    help: Option<String>,
    is_required: bool,
    value: Option<Value>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Value {
    name: Option<String>,
    default: Option<String>,
    choices: Vec<String>,
    is_path: bool,
    is_repeated: bool,
}

impl Outline {
    /// Leaves out what is hidden.
    pub fn of(command: &Command) -> Self {
        Self {
            name: command.get_name().to_owned(),
            about: command.get_about().map(ToString::to_string),
            after_help: command.get_after_help().map(ToString::to_string),
            arguments: command.get_arguments().filter(|it| !it.is_hide_set()).map(Argument::of).collect(),
            commands: command.get_subcommands().filter(|it| !it.is_hide_set()).map(Self::of).collect(),
        }
    }

    /// Its names are never freed, because clap takes only those that last.
    pub fn into_command(self) -> Command {
        Command::new(lasting(self.name))
            .about(styled(self.about))
            .after_help(styled(self.after_help))
            .args(self.arguments.into_iter().map(Argument::into_arg))
            .subcommands(self.commands.into_iter().map(Self::into_command))
    }
}

impl Argument {
    fn of(arg: &Arg) -> Self {
        let value = || Value {
            name: arg.get_value_names().and_then(<[_]>::first).map(ToString::to_string),
            default: arg.get_default_values().first().map(|value| value.to_string_lossy().into_owned()),
            choices: arg.get_possible_values().iter().map(|choice| choice.get_name().to_owned()).collect(),
            is_path: arg.get_value_hint() == ValueHint::AnyPath,
            is_repeated: matches!(arg.get_action(), ArgAction::Append),
        };
        Self {
            id: arg.get_id().to_string(),
            short: arg.get_short(),
            long: arg.get_long().map(str::to_owned),
            help: arg.get_help().map(ToString::to_string),
            is_required: arg.is_required_set(),
            value: arg.get_action().takes_values().then(value),
        }
    }

    fn into_arg(self) -> Arg {
        let arg = Arg::new(lasting(self.id)).short(self.short).long(self.long.map(lasting));
        let arg = arg.help(styled(self.help)).required(self.is_required);
        let Some(value) = self.value else { return arg.action(ArgAction::SetTrue) };
        let arg = arg
            .action(if value.is_repeated { ArgAction::Append } else { ArgAction::Set })
            .value_name(value.name.map(lasting))
            .default_value(value.default.map(lasting))
            .value_hint(if value.is_path { ValueHint::AnyPath } else { ValueHint::Unknown });
        let choices: Vec<_> = value.choices.into_iter().map(lasting).collect();
        if choices.is_empty() { arg } else { arg.value_parser(choices) }
    }
}

fn lasting(text: String) -> &'static str {
    text.leak()
}

fn styled(text: Option<String>) -> Resettable<StyledStr> {
    text.map(StyledStr::from).into()
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use clap::{arg, value_parser};

    use super::*;

    #[test]
    fn an_outlined_command_has_the_same_help() {
        let pour = Command::new("pour").about("Fill some cups").after_help("Example:\n  pot pour a").args([
            arg!(<CUP> "Where to").value_parser(value_parser!(PathBuf)),
            arg!(-m --milk "Add some"),
            arg!(--leaf <KIND> "Which tea").value_parser(["black", "green"]).default_value("green"),
            arg!(--guest <NAME> "For whom").action(ArgAction::Append),
        ]);
        let pot = Command::new("pot").subcommand(pour).subcommand(Command::new("secret").hide(true));
        let copy = Outline::of(&pot).into_command();
        assert_eq!(Outline::of(&copy), Outline::of(&pot));
        for arguments in [&["pot", "--help"][..], &["pot", "pour", "--help"]] {
            let help = |command: &Command| command.clone().try_get_matches_from(arguments).unwrap_err().to_string();
            assert_eq!(help(&copy), help(&pot));
        }
    }
}
