//! The completions in bash itself, and the manual in groff.

use std::fs;

use clap::{Command, arg};
use whyslow_help::Outline;

use crate::Installed;
use crate::tools::{quietly, text_of};

fn with_a_fleet() -> Installed {
    let sql = Command::new("sql").about("Ask the tables").arg(arg!(--table <NAME> "Which").value_parser(["samples"]));
    let outline = serde_json::to_string(&Outline::of(&Command::new("whyslow fleet").subcommand(sql))).unwrap();
    let installed = Installed::new();
    installed.add_program("whyslow-fleet", &format!("[ \"$1\" = outline ] && echo '{outline}'"));
    installed
}

#[test]
fn bash_completes_commands_options_and_values() {
    let installed = with_a_fleet();
    fs::write(installed.path("completions"), installed.text("completions bash")).unwrap();
    for (typed, offered) in [
        ("ex", "explain export"),
        ("machine c", "calibrate"),
        ("run --cl", "--clean-env"),
        ("export --format f", "folded firefox"),
        ("fleet s", "sql"),
        ("fleet sql --table s", "samples"),
    ] {
        let script = format!(
            r#"source completions; COMP_WORDS=(whyslow {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _whyslow whyslow "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[*]}}""#
        );
        assert_eq!(quietly(installed.0.command("bash", "-c").arg(script)).trim_end(), offered);
    }
    for shell in ["zsh", "Fish", "elvish", "powershell"] {
        let script = installed.text(&format!("completions {shell}"));
        assert!(script.contains("clean-env") && script.contains("Ask the tables"), "{shell}");
    }
}

#[test]
fn the_manual_has_all_that_the_help_has() {
    let installed = with_a_fleet();
    fs::write(installed.path("whyslow.1"), installed.text("manual")).unwrap();
    let manual = quietly(&mut installed.0.command("groff", "-k -man -Tutf8 -P-cbou -rLL=400n -rHY=0 -ww whyslow.1"));
    let section = |command: &str| {
        let (_, rest) = manual.split_once(&format!("\nWHYSLOW {}\n", command.to_uppercase())).expect(command);
        rest.split("\nWHYSLOW ").next().unwrap()
    };
    for command in ["run", "gpu", "trace", "machine fit", "rtl probe", "doctor"] {
        let help = text_of(&mut installed.whyslow(&format!("{command} -h")));
        let (options, examples) = help.split_once("\nExample").unwrap();
        let options = options.split_whitespace().filter(|word| word.starts_with("--") && !word.contains("help"));
        for text in options.chain(examples.lines().skip(1).map(str::trim)) {
            assert!(section(command).contains(text), "{command} lacks {text}");
        }
    }
    assert!(section("fleet sql").contains("--table"));
}

#[test]
fn a_fleet_that_gives_no_outline_is_left_as_one_command() {
    let installed = Installed::new();
    let alone = installed.text("manual");
    installed.add_program("whyslow-fleet", "echo 'unrecognized subcommand' >&2; exit 2");
    assert!(alone.contains("WHYSLOW FLEET") && quietly(&mut installed.whyslow("manual")) == alone);
}
