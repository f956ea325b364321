//! The manual against the product: its examples, its links and the messages that it quotes.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Ran, nodeboot};

fn files_under(folder: &str, extension: &str) -> Vec<(PathBuf, String)> {
    let entries = walkdir::WalkDir::new(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder));
    let paths = entries
        .into_iter()
        .flatten()
        .map(|entry| entry.path().to_owned());
    let wanted = paths.filter(|path| path.extension().is_some_and(|found| found == extension));
    wanted
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

fn pages() -> Vec<(PathBuf, String)> {
    [files_under("README.md", "md"), files_under("docs", "md")].concat()
}

/// On a format's page, native examples amend a document in that format.
fn sample_of(page: &Path) -> Option<PathBuf> {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/suite/formats/fixtures");
    Some(fixtures.join(page.file_name()?).with_extension("yaml")).filter(|path| path.exists())
}

#[test]
fn every_configuration_example_passes_check() {
    let mut checked = 0;
    for (page, text) in pages() {
        for block in text.split("```").skip(1).step_by(2) {
            let (language, example) = block.split_once('\n').unwrap();
            if matches!(language, "toml" | "yaml" | "hcl") {
                let file = tempfile::NamedTempFile::new().unwrap();
                fs::write(&file, example).unwrap();
                let beneath = sample_of(&page).filter(|_| language == "toml");
                let ran = Ran::of(nodeboot().arg("check").args(beneath).arg(file.path()));
                assert_eq!(ran.code, 0, "{}:\n{example}{}", page.display(), ran.stderr);
                checked += 1;
            }
        }
    }
    assert!(checked > 10);
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let kept = heading
            .trim_start_matches('#')
            .trim()
            .replace(|c: char| !c.is_alphanumeric() && !" -".contains(c), "");
        kept.replace(' ', "-").to_lowercase()
    };
    for (page, text) in pages() {
        let links = text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let has_heading = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(
                target.exists() && (heading.is_empty() || has_heading()),
                "{}: {link}",
                page.display()
            );
        }
    }
}

#[test]
fn every_message_on_the_troubleshooting_page_is_in_the_source() {
    let source: String = files_under("src", "rs")
        .into_iter()
        .map(|(_, text)| text)
        .collect();
    let page = &files_under("docs/troubleshooting.md", "md")[0].1;
    let cells = page.lines().filter_map(|row| row.split('|').nth(1));
    let messages: Vec<&str> = cells
        .flat_map(|cell| cell.split('`').skip(1).step_by(2))
        .collect();
    let missing: Vec<_> = messages
        .iter()
        .filter(|message| !source.contains(**message))
        .collect();
    assert!(messages.len() > 20 && missing.is_empty(), "{missing:?}");
}

#[test]
fn every_key_in_the_schema_is_in_the_manual() {
    let schema = Ran::of(nodeboot().arg("schema")).json();
    // The Azure keys are listed under Terraform's names.
    let manual: String = pages()
        .into_iter()
        .map(|(_, text)| text.replace('_', "-"))
        .collect();
    let tables = schema["definitions"]
        .as_object()
        .unwrap()
        .values()
        .chain([&schema]);
    let keys = tables
        .filter_map(|table| table["properties"].as_object())
        .flat_map(|table| table.keys());
    let is_named = |key: &str| {
        ["`", ".", "[", "\n", "{ "]
            .iter()
            .any(|before| manual.contains(&format!("{before}{key}")))
    };
    let missing: Vec<_> = keys.filter(|key| !is_named(key)).collect();
    assert!(missing.is_empty(), "{missing:?}");
}
