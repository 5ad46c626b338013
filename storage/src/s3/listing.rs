//! Finds the objects that a URL stands for: a key, a prefix or a glob.

use std::collections::HashMap;

use tenon_model::{Failure, Result, StoredFile};

use super::parse;
use crate::listing::is_hidden;
use crate::managed;
use crate::paths::GLOB_MARKS;
use crate::store::Store;

impl Store {
    pub(crate) fn list_objects(&self, given: &str) -> Result<Vec<StoredFile>> {
        let whole = given.trim_end_matches('/');
        let is_key = whole == given && !parse(given)?.1.as_ref().is_empty() && !given.contains('*');
        let object = if is_key { self.s3().head(given)? } else { None };
        // Some tools mark a folder with an empty object of its name.
        if let Some(object) = object.as_ref().filter(|object| object.size > 0) {
            return Ok(vec![object.clone()]);
        }
        // A prefix that exists is meant as it is, even with brackets in its name.
        let mut roots = vec![literal_root(whole, &['*']), literal_root(whole, &GLOB_MARKS)];
        roots.dedup();
        for root in roots {
            let files = self.list_below(root, whole[root.len()..].trim_start_matches('/'))?;
            if !files.is_empty() || object.is_some() {
                return Ok(if files.is_empty() { object.into_iter().collect() } else { files });
            }
        }
        Ok(Vec::new())
    }

    /// The objects below `root` that match the pattern or lie in a folder that does. An empty pattern matches all.
    fn list_below(&self, root: &str, pattern: &str) -> Result<Vec<StoredFile>> {
        let pattern =
            glob::Pattern::new(pattern).map_err(|error| Failure::usage(format!("{root}/{pattern}: {error}")))?;
        let options = glob::MatchOptions { require_literal_separator: true, ..Default::default() };
        let root_len = root.len() + 1;
        let is_data = move |file: &StoredFile| {
            let relative = file.name.get(root_len..).unwrap_or_default();
            let mut with_folders = std::iter::successors(Some(relative), |name| Some(name.rsplit_once('/')?.0));
            file.size > 0
                && !relative.split('/').any(is_hidden)
                && (pattern.as_str().is_empty() || with_folders.any(|name| pattern.matches_with(name, options)))
        };
        let is_wanted = is_data.clone();
        let mut files = self.s3().below(root, move |file| is_wanted(file) || table_marked_by(&file.name).is_some())?;
        let tables: HashMap<String, &str> = files.iter().filter_map(|file| table_marked_by(&file.name)).collect();
        files.retain(is_data);
        for file in &mut files {
            file.folders_below_root = file.name[root_len..].matches('/').count();
        }
        managed::refuse_tables(&files, |folder| {
            if folder.len() >= root.len() { tables.get(folder).copied() } else { self.table_format_above(folder) }
        })?;
        Ok(files)
    }

    /// For a folder that the listing has not covered. One that may not be listed shows no log.
    fn table_format_above(&self, folder: &str) -> Option<&'static str> {
        managed::LOG_FOLDERS.iter().find_map(|log| {
            let url = format!("{folder}/{log}/");
            self.claim(&url).ok()?;
            let marker = self.s3().first_below(&url, 1, |file| table_marked_by(&file.name).is_some()).ok()?.pop()?;
            table_marked_by(&marker.name).map(|(_, format)| format)
        })
    }
}

/// The folders of `url` before the first that holds one of `marks`.
fn literal_root<'a>(url: &'a str, marks: &[char]) -> &'a str {
    url.find(marks).map_or(url, |mark| url[..mark].rsplit_once('/').map_or("", |(literal, _)| literal))
}

/// The folder whose log this object belongs to, and its format.
fn table_marked_by(url: &str) -> Option<(String, &'static str)> {
    url.match_indices('/')
        .find_map(|(at, _)| managed::marked_by(&url[at + 1..]).map(|format| (url[..at].to_owned(), format)))
}
