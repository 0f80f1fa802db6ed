use crate::{assert_refused, read, stacks, totals, warnings};

pub const TEXT: &str =
    "main;parse(char const*, int) 30\nmain 5\nmain;Thread 1;größe 7\nmain;parse(char const*, int) 1\nma 2\n";

#[test]
fn equal_stacks_add_up() {
    let expected = "ma 2, main 5, main;Thread 1;größe 7, main;parse(char const*, int) 31";
    assert_eq!(stacks(&read(TEXT), "samples"), expected);
    assert_eq!(stacks(&read("# by py-spy\n 4\na;b;\t3\na;;c 1\n"), "samples"), "[unknown] 4, a;[unknown];c 1, a;b 3");
}

#[test]
fn fractions_are_kept_beside_rounded_counts() {
    let profile = read("a 0.5\nb 0.25\nc 2.25\nd 1.0\n");
    assert_eq!(totals(&profile), "samples_millionths=4000000 samples=4");
    assert_eq!(stacks(&profile, "samples_millionths"), "a 500000, b 250000, c 2250000, d 1000000");
    assert_eq!(totals(&read("a 1.0\n")), "samples=1");
}

#[test]
fn two_counts_are_before_and_after() {
    let profile = read("a;b 10 20\na;c 5 0\n");
    assert_eq!(totals(&profile), "after=20 before=15");
    assert!(warnings(&profile).contains("two numbers"));
}

#[test]
fn negative_counts_become_decreases() {
    let profile = read("a 30\nb -10\nb 4\nc 10\n");
    assert_eq!(totals(&profile), "samples=34 samples_increase=40 samples_decrease=6");
    assert_eq!(stacks(&profile, "samples_decrease"), "b 6");
    assert_eq!(totals(&read("a 1\nb -2\n")), "samples_increase=1 samples_decrease=2");
}

#[test]
fn a_bad_line_is_named() {
    assert_refused("a;b 1\na;c 1,234\na 2\n", &["folded stacks", "line 2", "a;c 1,234"]);
    assert_refused("a;b 1\n\na;c", &["line 3", "cut short"]);
    assert_refused("a 9223372036854775807\nb 1\n", &["line 2", "2^63"]);
}

#[test]
fn other_lines_that_end_in_numbers_are_not_stacks() {
    for text in
        ["Minutes of the meeting of 2024\nSee page 3\n", "10 80000000\n11 80000004\n", "10; 80; 13\n11; 84; 13\n"]
    {
        assert_refused(text, &["is not a whyslow profile", "line 1"]);
    }
    let flat = read("main 5\nparse(char const*, int) 30\n<T as Clone>::clone 1\noperator new 2\n");
    assert_eq!(totals(&flat), "samples=38");
    assert!(warnings(&flat).contains("may not be folded stacks"));
    assert_eq!(warnings(&read(TEXT)), "");
}
