//! Listing and clearing the cache.

use chrono::{DateTime, SecondsFormat, Utc};
use serde_json::json;

use super::console::Screen;
use crate::base::error::Result;
use crate::base::size::bytes;
use crate::cache::{Cache, DiskUsage, remove_block, remove_unless_used, survey, survey_blocks};

fn total(entries: &[DiskUsage]) -> u64 {
    entries.iter().map(|entry| entry.bytes).sum()
}

fn summary(entries: &[DiskUsage]) -> String {
    format!("{} {} ({})", entries.len(), if entries.len() == 1 { "entry" } else { "entries" }, bytes(total(entries)))
}

fn and_remote(size: u64) -> String {
    if size == 0 { String::new() } else { format!(" and {} of remote files", bytes(size)) }
}

pub(super) fn list(screen: &mut Screen) -> Result<()> {
    let cache = Cache::from_env()?;
    let (mut entries, folder) = (survey(&cache), cache.root().to_string_lossy());
    entries.sort_by_key(|entry| std::cmp::Reverse(entry.used));
    let (mut lines, mut listed) = (String::new(), Vec::new());
    for entry in &entries {
        let name = entry.path.file_name().unwrap_or_default().to_string_lossy();
        let used = entry.used.map(|time| DateTime::<Utc>::from(time).to_rfc3339_opts(SecondsFormat::Secs, true));
        lines += &format!("{:20}  {:>9}  {name}\n", used.as_deref().unwrap_or("temporary"), bytes(entry.bytes));
        listed.push(json!({"name": name, "bytes": entry.bytes, "last_used": used}));
    }
    let remote = total(&survey_blocks(&cache));
    screen.report(
        json!({"folder": folder, "bytes": total(&entries) + remote, "remote_bytes": remote, "entries": listed}),
        format!("{lines}{}{} in {folder}", summary(&entries), and_remote(remote)),
    )
}

pub(super) fn clear(screen: &mut Screen) -> Result<()> {
    let (removed, kept): (Vec<_>, Vec<_>) =
        survey(&Cache::from_env()?).into_iter().partition(|entry| remove_unless_used(&entry.path));
    let blocks = survey_blocks(&Cache::from_env()?);
    blocks.iter().for_each(|block| remove_block(&block.path));
    let rest = if kept.is_empty() { String::new() } else { format!("; kept {} in use", summary(&kept)) };
    screen.report(
        json!({"removed": removed.len(), "bytes": total(&removed) + total(&blocks), "in_use": kept.len()}),
        format!("Removed {}{}{rest}", summary(&removed), and_remote(total(&blocks))),
    )
}
