//! The built-in rules on names as real tools write them, and the file's syntax.

use whyslow_fleet_study::{Marks, Rules};

/// A stack is written `main > work`, and then ` in MODULE` if that is known.
fn category<'a>(rules: &'a Rules, stack: &str) -> &'a str {
    let (stack, module) = stack.split_once(" in ").unwrap_or((stack, ""));
    let mut frames = stack.rsplit(" > ").map(|name| rules.of_function(name));
    let leaf = frames.next().unwrap();
    rules.category(leaf, frames.fold(Marks::default(), |all, one| all | one), rules.of_module(module))
}

#[test]
fn the_built_in_rules_know_each_runtime() {
    let rules = Rules::parse(Rules::BUILT_IN).unwrap();
    let (mut expected, mut wrong) = ("", Vec::new());
    for line in include_str!("stacks.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        match line.strip_prefix("  ") {
            None => expected = line,
            Some(stack) if category(&rules, stack) == expected => {}
            Some(stack) => wrong.push(format!("{stack} is {}, not {expected}", category(&rules, stack))),
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_rule_needs_all_its_lists_and_the_first_wins() {
    let rules = Rules::parse(
        r#"
        [[rule]]
        category = "both"
        functions = ["get_{a,b{1,2}}", "é?"]
        modules = ["lib*.so"]

        [[rule]]
        category = "below"
        under = ["top"]
        except = ["spared*"]

        [[rule]]
        category = "any"
        functions = ["get_*"]
        "#,
    );
    let rules = rules.unwrap();
    for (stack, expected) in [
        ("top > get_b2 in /usr/lib/libx.so (deleted)", "both"),
        ("éé in libx.so", "both"),
        ("get_b2 in /libx.so/main", "any"),
        ("get_b3 in libx.so", "any"),
        ("top > get_a", "below"),
        ("top", "below"),
        ("top > spared_one", "application"),
        ("top > spared_one > other", "below"),
        ("get_a > other in libx.so", "application"),
        ("Top", "application"),
        ("", "application"),
    ] {
        assert_eq!(category(&rules, stack), expected, "{stack}");
    }
}

#[test]
fn a_file_as_people_save_it_means_the_same() {
    for text in [
        "\u{feff}[[rule]]\r\ncategory = \"my_own\"\r\n\r\nfunctions = [\"f\"]\r\n",
        "[Rule]\nCategory = ' My own '\nFunction = ' f '",
        "[[rules]]\ncategory = 'my-own'\nfunctions = ['f']\n[[Rule]]\ncategory = 'later'\nfunctions = ['f']",
    ] {
        assert_eq!(category(&Rules::parse(text).unwrap(), "f"), "my_own", "{text}");
    }
}

#[test]
fn a_fault_is_told_with_its_line() {
    let rule = "[[rule]]\ncategory = 'a'\n";
    let whole = format!("{rule}under = 'f'\n");
    for (text, line, words) in [
        (String::new(), 1, "no `[[rule]]`"),
        ("\ncategory = 'a'".to_owned(), 2, "outside any rule"),
        (format!("{whole}[[rule]]\nunder = 'f'"), 4, "no `category`"),
        (rule.to_owned(), 1, "needs `functions`"),
        (format!("{rule}functions = []"), 3, "is empty"),
        (format!("{rule}functions = [\n'f',\n3]"), 5, "text in quotes"),
        (format!("{rule}functions = ['{{a,b']"), 3, "without a `}`"),
        (format!("{rule}functions = ['a}}']"), 3, "without a `{`"),
        (format!("{rule}functions = ['{}']", "{".repeat(999)), 3, "8 deep"),
        (format!("{rule}callers = ['f']"), 3, "no \"callers\""),
        (format!("{rule}under = [main]"), 3, "quote"),
        (whole.repeat(65), 193, "over 64 rules"),
        ("#".repeat(300_000), 1, "over 256 KiB"),
    ] {
        let message = Rules::parse(&text).unwrap_err().to_string();
        assert!(message.starts_with(&format!("line {line}: ")) && message.contains(words), "{message}");
    }
    assert_eq!(category(&Rules::parse(&whole.repeat(64)).unwrap(), "g"), "application");
}
