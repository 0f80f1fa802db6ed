//! `whyslow machine`, as a user runs it.

mod tools;

use std::process::Command;

use tools::{WHYSLOW, quietly, repository};

fn machine(args: &[&str]) -> Command {
    let mut command = Command::new(WHYSLOW);
    command.arg("machine").args(args);
    command
}

fn stdout(args: &[&str]) -> String {
    quietly(&mut machine(args))
}

#[test]
fn every_listed_machine_shows_as_its_file() {
    let list = stdout(&["list"]);
    let folder = repository().join("machines");
    assert_eq!(list.lines().count(), folder.read_dir().unwrap().count());
    for name in list.lines().filter_map(|line| line.split(' ').next()) {
        assert_eq!(stdout(&["show", name]), std::fs::read_to_string(folder.join(format!("{name}.toml"))).unwrap());
    }
}

#[test]
fn what_show_prints_can_be_saved_edited_and_checked() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("mine.toml");
    let path = path.to_str().unwrap();
    let text = stdout(&["show", "rocket", "--set", "l1d.size=32K"]);
    std::fs::write(path, &text).unwrap();
    assert_eq!(stdout(&["show", path]), text);

    let line = 1 + text.lines().position(|line| line.starts_with("size = \"32K\"")).unwrap();
    std::fs::write(path, text.replace("size = \"32K\"", "siez = \"32K\"")).unwrap();
    let output = machine(&["show", path]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(
        String::from_utf8_lossy(&output.stderr),
        format!("whyslow: {path}:{line}: unknown key `l1d.siez`; the nearest valid key is `l1d.size`\n")
    );
}
