//! Paths and wildcards, as text. Nothing here asks the host, so symbolic links are not seen.

use super::shell::word::{GLOB, HOME, STAR};

/// A `cwd` or a file tool's path as a word.
pub fn from_request(path: &str) -> String {
    match path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
        Some(rest) => format!("{HOME}{rest}"),
        None => path.to_owned(),
    }
}

pub fn is_rooted(word: &str) -> bool {
    word.starts_with(['/', HOME])
}

pub fn climbs(word: &str) -> bool {
    word.split('/').any(|component| component == "..")
}

/// The absolute path that a word names from `dir`, without `.`, `..` or a final slash.
pub fn resolve(word: &str, dir: &str, home: &str) -> String {
    let (base, rest) = match word.strip_prefix(HOME) {
        Some(rest) => (home, rest),
        None if word.starts_with('/') => ("", word),
        None => (dir, word),
    };
    let mut path = String::with_capacity(base.len() + rest.len() + 1);
    for component in base.split('/').chain(rest.split('/')) {
        match component {
            "" | "." => {}
            ".." => path.truncate(path.rfind('/').unwrap_or(0)),
            _ => path.extend(["/", component]),
        }
    }
    if path.is_empty() { "/".into() } else { path }
}

/// Whether `path` is `dir` or lies below it.
pub fn is_within(path: &str, dir: &str) -> bool {
    path.strip_prefix(dir.trim_end_matches('/')).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Whether the text fits a pattern whose wildcards match anything at all.
pub fn fits(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once(GLOB) else { return pattern == text };
    let (middle, tail) = rest.rsplit_once(GLOB).unwrap_or(("", rest));
    let between = text.strip_prefix(head).and_then(|text| text.strip_suffix(tail));
    between.and_then(|text| middle.split(GLOB).try_fold(text, |text, piece| Some(text.split_once(piece)?.1))).is_some()
}

/// Whether some text fits both.
pub fn overlap(a: &str, b: &str) -> bool {
    fn ends(glob: &str) -> Option<(&str, &str)> {
        (!glob.is_ascii()).then_some(())?;
        Some((glob.split_once(GLOB)?.0, glob.rsplit_once(GLOB)?.1))
    }
    match (ends(a), ends(b)) {
        (Some((a_head, a_tail)), Some((b_head, b_tail))) => {
            (a_head.starts_with(b_head) || b_head.starts_with(a_head))
                && (a_tail.ends_with(b_tail) || b_tail.ends_with(a_tail))
        }
        (Some(_), None) => fits(a, b),
        (None, Some(_)) => fits(b, a),
        (None, None) => a == b,
    }
}

/// Whether the shell can expand this component of a path to `name`.
pub fn can_name(component: &str, name: &str) -> bool {
    (!name.starts_with('.') || component.starts_with('.')) && fits(component, name)
}

/// A word of an allow rule: its wildcards match neither `/` nor `..`, nor a home directory, which has slashes.
pub fn fits_strictly(pattern: &str, word: &str) -> bool {
    if pattern.is_ascii() || !pattern.contains(STAR) {
        return pattern == word;
    }
    let component = |(pattern, text): (&str, &str)| {
        pattern == text || (text != ".." && text.matches(HOME).eq(pattern.matches(HOME)) && fits(pattern, text))
    };
    pattern.split('/').count() == word.split('/').count() && pattern.split('/').zip(word.split('/')).all(component)
}

/// Whether a file rule's path may fit something that this resolved word names, or with `descends` something below that.
pub fn may_reach(pattern: &str, word: &str, descends: bool) -> bool {
    if !descends && !word.contains(GLOB) {
        return fits_path(pattern, word);
    }
    let mut parts = pattern.split('/').filter(|part| !part.is_empty());
    for component in word.split('/').filter(|component| !component.is_empty()) {
        match parts.next() {
            Some(part) if part.chars().eq([STAR, STAR]) => return true,
            Some(part) if overlap(part, component) => {}
            _ => return false,
        }
    }
    descends || parts.all(|part| part.chars().eq([STAR, STAR]))
}

/// The ends of a file rule's path that something below `dir` could fit, each as the number of components before it.
pub fn left_below(pattern: &str, dir: &str) -> Vec<usize> {
    let parts: Vec<&str> = pattern.split('/').filter(|part| !part.is_empty()).collect();
    let is_left = |at: &usize| {
        let goes_on = parts.get(*at).is_some_and(|part| part.chars().eq([STAR, STAR]));
        fits_path(&parts[..at + usize::from(goes_on)].join("/"), dir)
    };
    (0..parts.len()).filter(is_left).collect()
}

/// A resolved path against a file rule's, where a component `**` stands for any number of components.
pub fn fits_path(pattern: &str, path: &str) -> bool {
    let components: Vec<&str> = path.split('/').filter(|component| !component.is_empty()).collect();
    // The numbers of components that the pattern so far can have matched, in rising order.
    let mut matched = vec![0];
    for part in pattern.split('/').filter(|part| !part.is_empty()) {
        matched = match matched.first() {
            Some(&least) if part.chars().eq([STAR, STAR]) => (least..=components.len()).collect(),
            _ => {
                let fitting = matched.iter().filter(|&&at| components.get(at).is_some_and(|name| fits(part, name)));
                fitting.map(|at| at + 1).collect()
            }
        };
    }
    matched.last() == Some(&components.len())
}
