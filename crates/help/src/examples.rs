//! Checks the examples that end each command's help.

use std::iter;

use clap::Command;

/// A sentence for each visible command without an example of itself, and for each example that does not parse.
pub fn faulty_examples(root: &Command) -> Vec<String> {
    let mut faults = Vec::new();
    check(root, root, &[], &mut faults);
    faults
}

/// `path` leads from `root` to `command`.
fn check(root: &Command, command: &Command, path: &[&str], faults: &mut Vec<String>) {
    let program: Vec<_> = root.get_name().split(' ').map(str::to_owned).collect();
    let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let mut is_shown = false;
    for line in help.lines().skip_while(|line| !line.starts_with("Example")).skip(1) {
        let Some(words) = shlex::split(line) else {
            faults.push(format!("`{}` leaves a quotation open", line.trim()));
            continue;
        };
        let calls = words.split(|word| ["&&", "|", ">"].contains(&word.as_str()));
        for arguments in calls.filter_map(|call| call.strip_prefix(program.as_slice())) {
            is_shown |= arguments.get(..path.len()).is_some_and(|start| start == path);
            if let Err(error) = root.clone().try_get_matches_from(iter::once(&program[0]).chain(arguments))
                && error.use_stderr()
            {
                faults.push(format!("`{}` does not parse: {error}", line.trim()));
            }
        }
    }
    if !is_shown {
        faults.push(format!("`{}` has no example", [&[root.get_name()], path].concat().join(" ")));
    }
    for below in command.get_subcommands().filter(|below| !below.is_hide_set()) {
        check(root, below, &[path, &[below.get_name()]].concat(), faults);
    }
}

#[cfg(test)]
mod tests {
    use clap::arg;

    use super::*;

    #[test]
    fn each_kind_of_fault_is_found() {
        let faults = |help: &'static str| {
            let pour =
                Command::new("pour").arg(arg!(--cups <N>).value_parser(clap::value_parser!(u8))).after_help(help);
            let root = Command::new("tea pot").after_help("Example:\n  tea pot help pour");
            faulty_examples(&root.subcommand(pour).subcommand(Command::new("secret").hide(true))).concat()
        };
        assert_eq!(faults("Hot.\n\nExamples:\n  boil && tea pot pour --cups 2 > mug\n  tea pot pour | drink"), "");
        assert_eq!(faults(""), "`tea pot pour` has no example");
        assert_eq!(faults("Example:\n  tea pot --help"), "`tea pot pour` has no example");
        assert!(faults("Example:\n  boil && tea pot pour --mugs 2").contains("--mugs"));
        assert!(faults("Example:\n  tea pot pour --cups 300").contains("does not parse"));
        assert!(faults("Example:\n  tea pot pour --cups '2").contains("quotation"));
    }
}
