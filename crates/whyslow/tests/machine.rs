//! `whyslow machine`, as a user runs it.

mod tools;

use std::process::Command;

use tools::{WHYSLOW, quietly, repository};

fn machine(args: &[&str]) -> Command {
    let mut command = Command::new(WHYSLOW);
    // Whoever runs the tests may have calibrated.
    command.arg("machine").args(args).env("XDG_CONFIG_HOME", "/nonexistent");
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

#[test]
fn host_is_the_description_in_the_configuration_folder() {
    let home = tempfile::tempdir().unwrap();
    let at_home = |args| {
        let mut command = machine(args);
        command.env("HOME", home.path()).env("XDG_CONFIG_HOME", "not/absolute");
        command
    };
    let path = home.path().join(".config/whyslow/host.toml");
    let message = String::from_utf8(at_home(&["show", "host"]).output().unwrap().stderr).unwrap();
    assert!(message.contains("`whyslow machine calibrate`") && message.contains(path.to_str().unwrap()), "{message}");

    let text = stdout(&["show", "skylake", "--set", "clock=5GHz"]);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, &text).unwrap();
    assert_eq!(quietly(&mut at_home(&["show", "Host"])), text);
    assert_eq!(quietly(machine(&["show", "host"]).env("XDG_CONFIG_HOME", home.path().join(".config"))), text);
    assert!(quietly(&mut at_home(&["list"])).lines().last().unwrap().starts_with("host "));
}

#[test]
fn calibrate_refuses_a_place_that_it_cannot_write_before_it_measures() {
    for place in ["/dev/null/host.toml", "/"] {
        let output = machine(&["calibrate", "-o", place]).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(message.starts_with(&format!("whyslow: cannot write {place}")), "{message}");
    }
}
