//! The manual's links lead somewhere, and its options are those of the command line.

mod tools;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use tools::{WHYSLOW, repository, text_of};

#[derive(Default)]
struct Page {
    anchors: BTreeSet<String>,
    links: Vec<String>,
    /// Spans of code, and the lines of blocks.
    code: Vec<String>,
}

impl Page {
    fn read(path: &Path) -> Self {
        let text = fs::read_to_string(path).unwrap().replace("\\\n", " ");
        let (mut page, mut heading, mut is_in_block) = (Self::default(), None, false);
        for event in Parser::new_ext(&text, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Heading { .. }) => heading = Some(String::new()),
                Event::End(TagEnd::Heading(_)) => page.add_anchor(&heading.take().unwrap()),
                Event::Start(Tag::CodeBlock(_)) => is_in_block = true,
                Event::End(TagEnd::CodeBlock) => is_in_block = false,
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.to_string());
                }
                Event::Text(text) | Event::Code(text) if heading.is_some() => {
                    heading.get_or_insert_default().push_str(&text);
                }
                Event::Text(text) if is_in_block => page.code.extend(text.lines().map(str::to_owned)),
                Event::Code(text) => page.code.push(text.to_string()),
                _ => {}
            }
        }
        page
    }

    /// As GitHub names them.
    fn add_anchor(&mut self, heading: &str) {
        let mut name = heading.to_lowercase().replace(' ', "-");
        name.retain(|letter| letter.is_alphanumeric() || "-_".contains(letter));
        let (mut anchor, mut repeats) = (name.clone(), 0);
        while !self.anchors.insert(anchor) {
            repeats += 1;
            anchor = format!("{name}-{repeats}");
        }
    }
}

fn docs() -> PathBuf {
    repository().join("docs").canonicalize().unwrap()
}

/// Those of `docs` and of the repository's root.
fn pages() -> BTreeMap<PathBuf, Page> {
    let entries = [docs(), repository().to_owned()].into_iter().flat_map(|folder| folder.read_dir().unwrap());
    let paths = entries.map(|entry| entry.unwrap().path()).filter(|path| path.extension().is_some_and(|it| it == "md"));
    paths.map(|path| (path.canonicalize().unwrap(), Page::read(&path))).collect()
}

fn long_options(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-');
    words.filter(|word| word.starts_with("--") && word.len() > 2)
}

/// The help of each command that has none beneath it, by its words. `fleet` is another program.
fn helps(command: &str) -> BTreeMap<String, String> {
    let help = text_of(Command::new(WHYSLOW).args(command.split(' ').skip(1)).arg("--help"));
    let Some((_, list)) = help.split_once("Commands:\n") else { return [(command.to_owned(), help)].into() };
    let names = list.lines().map_while(|line| line.strip_prefix("  ")?.split(' ').next());
    let names = names.filter(|name| !["", "help", "fleet"].contains(name));
    names.flat_map(|name| helps(&format!("{command} {name}"))).collect()
}

#[test]
fn links_lead_to_files_and_headings() {
    let (pages, mut broken) = (pages(), Vec::new());
    for (path, page) in &pages {
        for link in page.links.iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { Ok(path.clone()) } else { path.with_file_name(file).canonicalize() };
            let has_anchor = |target| pages.get(&target).is_some_and(|page| page.anchors.contains(anchor));
            if !target.is_ok_and(|target| anchor.is_empty() || has_anchor(target)) {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_index_lists_every_page() {
    let index = Page::read(&docs().join("README.md"));
    let listed: BTreeSet<_> = index.links.iter().map(String::as_str).chain(["README.md"]).collect();
    let is_unlisted = |path: &PathBuf| path.strip_prefix(docs()).is_ok_and(|it| !listed.contains(it.to_str().unwrap()));
    let unlisted: Vec<_> = pages().into_keys().filter(is_unlisted).collect();
    assert!(unlisted.is_empty(), "add these to docs/README.md: {unlisted:#?}");
}

#[test]
fn commands_use_options_that_exist() {
    let (helps, mut unknown, mut seen) = (helps("whyslow"), Vec::new(), 0);
    for (path, page) in pages() {
        for (line, (command, help)) in page.code.iter().flat_map(|line| helps.iter().map(move |help| (line, help))) {
            let Some((_, rest)) = line.split_once(&format!("{command} ")) else { continue };
            // What follows these is another program's, or a comment.
            let rest = format!(" {rest}");
            let ends = [" -- ", " | ", " && ", " # ", "$(", "'"].into_iter().filter_map(|end| rest.find(end));
            for option in long_options(&rest[..ends.min().unwrap_or(rest.len())]) {
                seen += 1;
                if !long_options(help).any(|known| known == option) {
                    unknown.push(format!("{}: {command} {option}", path.display()));
                }
            }
        }
    }
    assert!(seen > 50 && unknown.is_empty(), "of {seen}: {unknown:#?}");
}

#[test]
fn every_option_is_mentioned() {
    let pages = pages();
    let code = pages.values().flat_map(|page| &page.code);
    let mentioned: BTreeSet<_> = code.flat_map(|line| long_options(line)).chain(["--help"]).collect();
    let mut missing = Vec::new();
    for (command, help) in helps("whyslow") {
        let declared = help.lines().filter(|line| line.trim_start().starts_with('-'));
        let options = declared.filter_map(|line| long_options(line).next());
        missing
            .extend(options.filter(|option| !mentioned.contains(option)).map(|option| format!("{command} {option}")));
    }
    assert!(missing.is_empty(), "{missing:#?}");
}
