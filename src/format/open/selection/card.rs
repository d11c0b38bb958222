//! The `configs` in the YAML at the top of a README, by which a Hub repository declares its files.

use std::collections::{HashMap, HashSet};
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::splits::{pick, quoted};
use super::{FileSelection, READ_EVERY_FILE, shards};
use crate::base::error::{Error, ErrorKind, InFile, Result};
use crate::format::OpenOptions;
use crate::format::formats::media::folder::kind_of;
use crate::format::open::listing::Listed;

const DEFAULT: &str = "default";
/// The header of a README that lists thousands of configurations still ends within this.
const MAX_CARD_BYTES: u64 = 16 << 20;
const WILDCARDS: [char; 3] = ['*', '?', '['];

#[derive(Deserialize)]
struct Card<T> {
    configs: Option<Vec<T>>,
}

#[derive(Deserialize)]
struct Config {
    config_name: String,
    data_dir: Option<String>,
    data_files: Option<Value>,
    default: Option<bool>,
}

fn configs(readme: &Listed) -> Result<Vec<Config>> {
    let bytes = readme.start(MAX_CARD_BYTES)?;
    let text = String::from_utf8_lossy(&bytes);
    let mut lines = text.trim_start_matches('\u{feff}').trim_start().lines();
    let has_yaml = lines.next().is_some_and(|line| line.trim_end() == "---");
    let yaml: Vec<_> = lines.take_while(|line| has_yaml && line.trim_end() != "---").collect();
    let Some(start) = yaml.iter().position(|line| line.starts_with("configs:")) else { return Ok(Vec::new()) };
    // The other keys may be huge or malformed, and matter only if this one refers to their anchors.
    let length = yaml[start + 1..].iter().take_while(|line| !line.starts_with(char::is_alphabetic)).count();
    let block = yaml[start..=start + length].join("\n");
    let parse = |yaml: &str| serde_saphyr::from_str::<Card<Config>>(yaml).map_err(|error| error.to_string());
    match parse(&block).or_else(|_| parse(&yaml.join("\n"))) {
        Ok(card) => Ok(card.configs.unwrap_or_default()),
        // Early cards list only names, which say nothing about files.
        Err(_) if serde_saphyr::from_str::<Card<String>>(&block).is_ok() => Ok(Vec::new()),
        Err(error) => Err(malformed(error.lines().next().unwrap_or_default())),
    }
}

fn malformed(cause: &str) -> Error {
    Error::data(format!("the configs of README.md cannot be read ({cause}); correct them, or {READ_EVERY_FILE}"))
}

fn chosen<'a>(configs: &'a [Config], stated: Option<&str>) -> Result<&'a Config> {
    let names = || quoted(configs.iter().map(|config| config.config_name.as_str()));
    if let Some(name) = stated {
        let unknown = || Error::invalid(format!("there is no configuration {name:?}; pass config= one of {}", names()));
        return configs.iter().find(|config| config.config_name == name).ok_or_else(unknown);
    }
    let is_default =
        |config: &&Config| configs.len() == 1 || config.config_name == DEFAULT || config.default == Some(true);
    match configs.iter().filter(is_default).collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        _ => Err(Error::invalid(format!("this has several configurations; pass config= one of {}", names()))),
    }
}

/// Each split's name and patterns.
fn declared(data_files: &Value) -> Option<Vec<(String, Vec<&str>)>> {
    fn patterns(value: &Value) -> Option<Vec<&str>> {
        value.as_array().map_or_else(|| Some(vec![value.as_str()?]), |all| all.iter().map(Value::as_str).collect())
    }
    fn split(entry: &Value) -> Option<(String, Vec<&str>)> {
        let name = entry.get("split")?;
        Some((name.as_str().map_or_else(|| name.to_string(), str::to_owned), patterns(&entry["path"])?))
    }
    match (patterns(data_files), data_files) {
        (Some(patterns), _) => Some(vec![("train".to_owned(), patterns)]),
        (None, Value::Object(all)) => all.iter().map(|(name, entry)| Some((name.clone(), patterns(entry)?))).collect(),
        (None, other) => other.as_array()?.iter().map(split).collect(),
    }
}

fn normal(path: &Path) -> PathBuf {
    path.components().filter(|part| !matches!(part, Component::CurDir | Component::RootDir)).collect()
}

/// The files of the folder by their relative paths, for matching.
struct RelativePaths<'a> {
    files: &'a [Listed],
    paths: &'a [PathBuf],
    places: HashMap<&'a Path, usize>,
}

impl RelativePaths<'_> {
    /// The files that the patterns match, in their order, and the first plain name that matches none.
    fn matching(&self, patterns: &[PathBuf]) -> Result<(Vec<Listed>, Option<PathBuf>)> {
        let (mut found, mut missing) = (Vec::new(), None);
        for pattern in patterns {
            let text = pattern.to_string_lossy();
            if let Some(&place) = self.places.get(pattern.as_path()) {
                let mut file = self.files[place].clone();
                file.in_folder = false;
                found.push(file);
            } else if text.contains(WILDCARDS) {
                let glob = glob::Pattern::new(&text).map_err(|error| malformed(&format!("{text}: {error}")))?;
                let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
                let matches =
                    self.files.iter().zip(self.paths).filter(|(_, path)| glob.matches_path_with(path, options));
                found.extend(matches.map(|(file, _)| file.clone()));
            } else {
                missing = missing.or_else(|| Some(pattern.clone()));
            }
        }
        // The folders that all patterns start with are no classes.
        let first = patterns.first().and_then(|pattern| pattern.parent()).unwrap_or(Path::new(""));
        let shared = first.ancestors().find(|folder| {
            !folder.to_string_lossy().contains(WILDCARDS) && patterns.iter().all(|pattern| pattern.starts_with(folder))
        });
        let depth = shared.map_or(0, |folder| folder.components().count());
        found.iter_mut().for_each(|file| file.root += depth);
        Ok((found, missing))
    }
}

fn absent(what: &Path) -> Error {
    let what = what.display();
    let message = format!("README.md declares {what}, which is not there; fetch it, or {READ_EVERY_FILE}");
    Error::new(ErrorKind::NotFound, message)
}

/// Narrows `selection` to a configuration, and to a split too if the README says which files that has.
pub(super) fn apply(selection: &mut FileSelection, options: &OpenOptions) -> Result<()> {
    let is_readme = |file: &&Listed| file.path.ends_with("README.md") && file.folders().next().is_none();
    let readme = selection.files.iter().find(is_readme);
    let configs = readme.map(|file| configs(file).in_file(&file.path)).transpose()?.unwrap_or_default();
    if configs.is_empty() {
        return match options.config.as_deref() {
            None | Some(DEFAULT) => Ok(()),
            Some(name) => Err(Error::invalid(format!(
                "no README.md here declares configurations, so there is no {name:?}; leave config= out, and open the subfolder that you mean"
            ))),
        };
    }
    let config = chosen(&configs, options.config.as_deref())?;
    let folder = normal(Path::new(config.data_dir.as_deref().unwrap_or_default()));
    let Some(data_files) = &config.data_files else {
        selection.files.retain(|file| file.relative().starts_with(&folder));
        selection.files.iter_mut().for_each(|file| file.root += folder.components().count());
        return if selection.files.iter().all(Listed::is_placeholder) { Err(absent(&folder)) } else { Ok(()) };
    };
    let splits = declared(data_files).ok_or_else(|| malformed("each of data_files needs a split and a path"))?;
    let names: Vec<_> = splits.iter().map(|(name, _)| name.as_str()).collect();
    let wanted = pick(&names, options.split.as_deref())?;
    let all = std::mem::take(&mut selection.files);
    let paths: Vec<_> = all.iter().map(Listed::relative).collect();
    let index =
        RelativePaths { files: &all, paths: &paths, places: paths.iter().map(PathBuf::as_path).zip(0..).collect() };
    let patterns_of =
        |split: usize| -> Vec<_> { splits[split].1.iter().map(|pattern| normal(&folder.join(pattern))).collect() };
    for &split in &wanted {
        let patterns = patterns_of(split);
        let (files, missing) = index.matching(&patterns)?;
        if missing.is_some() || files.iter().all(Listed::is_placeholder) {
            return Err(absent(&missing.or(patterns.first().cloned()).unwrap_or_default()));
        }
        selection.files.extend(files);
    }
    let mut seen = HashSet::new();
    selection.files.retain(|file| seen.insert(file.path.clone()));
    let chosen_series: HashSet<_> = selection.files.iter().filter_map(shards::series_of).collect();
    let mut left = all.iter().filter(|file| !seen.contains(&file.path)).filter_map(shards::series_of);
    selection.skips_shards = left.any(|series| chosen_series.contains(&series));
    // For their classes, media need all the other splits, and tables the first.
    let has_media = selection.files.iter().any(|file| kind_of(&file.path).is_some());
    for split in (0..splits.len()).filter(|split| !wanted.contains(split) && (has_media || *split == 0)) {
        let files = index.matching(&patterns_of(split))?.0;
        selection.others.extend(files.into_iter().map(|file| Listed { split: Some(split), ..file }));
    }
    selection.needs_splits = false;
    Ok(())
}
