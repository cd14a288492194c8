//! Others' words on a page. `maud` keeps them from being markup, and this keeps them from hiding or moving anything.

use maud::{Markup, html};
use sshledger_replay::visible::{is_hidden, visible};

/// In a longer text the spelled-out characters are not highlighted, since so many elements would stall a browser.
const LONGEST_MARKED: usize = 8 * 1024;
const SHORT_CHARACTERS: usize = 200;
const NAME_CHARACTERS: usize = 28;

/// On one line.
pub fn line(text: &str) -> Markup {
    if text.len() > LONGEST_MARKED {
        return html! { bdi { (visible(text)) } };
    }
    let spelled = html! {
        @for part in text.split_inclusive(is_hidden) {
            @let (plain, hidden) = part.split_at(part.find(is_hidden).unwrap_or(part.len()));
            (plain)
            @if !hidden.is_empty() { mark { (visible(hidden)) } }
        }
    };
    if text.is_ascii() {
        spelled
    } else {
        html! { bdi { (spelled) } }
    }
}

/// For a list, where a link leads to the whole.
pub fn short(text: &str) -> Markup {
    cut(text, SHORT_CHARACTERS)
}

/// For a narrow column.
pub fn name(text: &str) -> Markup {
    html! { span.name title=(visible(&sshledger_replay::visible::shortened(text, SHORT_CHARACTERS))) { (cut(text, NAME_CHARACTERS)) } }
}

fn cut(text: &str, characters: usize) -> Markup {
    line(&sshledger_replay::visible::shortened(text, characters))
}

/// In full. The end of a line is marked, so that it cannot be taken for wrapping.
pub fn lines(text: &str) -> Markup {
    html! {
        @for part in text.split_inclusive('\n') {
            @if text.len() > LONGEST_MARKED { (visible(part)) } @else { (line(part)) }
            @if part.ends_with('\n') { "\n" }
        }
    }
}

/// With the `quoted` parts of one of the gateway's own sentences set as code.
pub fn prose(text: &str) -> Markup {
    // A backquote in a quoted command would turn the pairs inside out.
    if !text.matches('`').count().is_multiple_of(2) {
        return line(text);
    }
    html! { @for (index, part) in text.split('`').enumerate() { @if index % 2 == 1 { code { (line(part)) } } @else { (line(part)) } } }
}

/// An error's message with a capital and a full stop.
pub fn sentence(message: &str) -> String {
    visible(&(capitalised(sshledger_admin::human::for_a_person(message).trim_end_matches('.')) + "."))
}

/// A name such as `publicUrl` keeps its spelling.
pub fn capitalised(text: &str) -> String {
    let is_name = text.split(' ').next().is_some_and(|word| word.contains(char::is_uppercase));
    let mut letters = text.chars();
    let first = letters.next().map(|first| if is_name { first } else { first.to_ascii_uppercase() });
    first.into_iter().chain(letters).collect()
}

/// A file's content, or with `is_diff` a unified diff, in a box that scrolls.
pub fn listing(caption: &str, text: &str, is_diff: bool) -> Markup {
    let lines: Vec<&str> = text.strip_suffix('\n').unwrap_or(text).split('\n').collect();
    let tone = |line: &str| match line.bytes().next().filter(|_| is_diff) {
        Some(b'+') => Some("ok"),
        Some(b'-') => Some("danger"),
        Some(b'@') => Some("plain"),
        _ => None,
    };
    let count = |wanted| lines.iter().filter(|line| tone(line) == Some(wanted)).count();
    let with_tabs = |line: &&str| line.split('\t').map(visible).collect::<Vec<_>>().join("\t") + "\n";
    html! {
        figure {
            figcaption {
                (caption) ": "
                @if is_diff { (count("ok")) " added, " (count("danger")) " removed" } @else { (super::parts::counted(lines.len(), "line")) }
            }
            pre.listing tabindex="0" {
                @for run in lines.chunk_by(|one, next| tone(one) == tone(next)) {
                    span class=[run.first().and_then(|line| tone(line))] { (run.iter().map(with_tabs).collect::<String>()) }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_and_hidden_characters_are_text_at_any_length() {
        assert_eq!(lines("<b>\u{1b}\nx").into_string(), "&lt;b&gt;<mark>&lt;U+001B&gt;</mark><mark>↵</mark>\nx");
        for text in ["<i>\u{202e}`\r`".to_owned(), "<i>\u{202e}`\r`".repeat(LONGEST_MARKED)] {
            for shown in [line(&text), short(&text), lines(&text), prose(&text), listing("", &text, true)] {
                let shown = shown.into_string();
                assert!(
                    shown.contains("&lt;U+202E&gt;") && !shown.contains(['\u{202e}', '\r']) && !shown.contains("<i>")
                );
            }
        }
    }
}
