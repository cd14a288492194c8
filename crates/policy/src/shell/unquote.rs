//! From nodes of the syntax tree to words.

use tree_sitter::Node;

use super::word::{self, BRACE, HOME, STAR, STATUS};

/// Past these, a list in braces is read as a glob.
const MAX_ALTERNATIVES: usize = 32;
const MAX_BRACED_WORD: usize = 256;

pub fn source<'a>(text: &'a str, node: Node) -> &'a str {
    text.get(node.start_byte()..node.end_byte().min(text.len())).unwrap_or_default()
}

/// Nodes with no blank between them are one word, whatever the grammar says.
pub fn words<'n>(text: &str, nodes: impl Iterator<Item = Node<'n>>) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    let mut end = 0;
    for node in nodes {
        let touches = text.get(end..node.start_byte()).is_some_and(|gap| gap.split("\\\n").all(str::is_empty));
        let mut word = words.pop_if(|_| touches).unwrap_or_default();
        append(&mut word, text, node);
        words.push(word);
        end = node.end_byte();
    }
    words.into_iter().flat_map(expand_braces).map(word::finish).collect()
}

/// Substitutions are not entered, so this recurses four levels at most.
fn append(word: &mut String, text: &str, node: Node) {
    let raw = source(text, node);
    let inside = |open: &str| raw.strip_prefix(open).and_then(|rest| rest.strip_suffix('\'')).unwrap_or_default();
    match node.kind() {
        "command_name" | "concatenation" | "translated_string" => {
            node.named_children(&mut node.walk()).for_each(|child| append(word, text, child));
        }
        "string" => append_string(word, text, node),
        "raw_string" => word.push_str(inside("'")),
        "ansi_c_string" => word.push_str(&unescape(inside("$'"))),
        "simple_expansion" if raw == "$?" => word.push(STATUS),
        "simple_expansion" | "expansion" => {
            let name = raw.trim_start_matches([' ', '$', '{']).split(|c| !word::is_name_char(c)).next();
            word.push_str(&word::variable(name.unwrap_or_default()));
        }
        "brace_expression" => word.push(STAR),
        _ if node.named_child_count() > 0 => word.push_str(&word::variable("")),
        _ => append_unquoted(word, raw),
    }
}

fn append_unquoted(word: &mut String, raw: &str) {
    let mut rest = raw;
    if let Some(after) = raw.strip_prefix('~').filter(|_| word.is_empty()) {
        let (user, path) = after.split_at(after.find('/').unwrap_or(after.len()));
        match user {
            "" => word.push(HOME),
            "root" => word.push_str("/root"),
            _ => word.extend(["/home/", user]),
        }
        rest = path;
    }
    let mut chars = rest.chars();
    while let Some(c) = chars.next() {
        match c {
            '\\' => word.extend(chars.next().filter(|&c| c != '\n')),
            _ => word::push_unquoted(word, c),
        }
    }
}

fn append_string(word: &mut String, text: &str, node: Node) {
    let literal = |word: &mut String, from: usize, to: usize| {
        let mut chars = text.get(from..to).unwrap_or_default().chars().peekable();
        while let Some(c) = chars.next() {
            match chars.next_if(|next| c == '\\' && "$`\"\\\n".contains(*next)) {
                Some('\n') => {}
                escaped => word.push(escaped.unwrap_or(c)),
            }
        }
    };
    let mut from = node.start_byte() + 1;
    for child in node.named_children(&mut node.walk()).filter(|child| child.kind() != "string_content") {
        // The grammar counts the blanks before an expansion as part of it.
        literal(word, from, child.end_byte() - source(text, child).trim_start().len());
        append(word, text, child);
        from = child.end_byte();
    }
    literal(word, from, node.end_byte().saturating_sub(1));
}

/// The escapes of `$'…'` and `printf` that can spell or separate commands.
pub fn unescape(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('\\') {
        plain.push_str(before);
        let (digits, radix, most) = after.strip_prefix('x').map_or((after, 8, 3), |digits| (digits, 16, 2));
        let (number, after_number) =
            digits.split_at(digits.chars().take(most).take_while(|c| c.is_digit(radix)).count());
        if let Ok(byte) = u8::from_str_radix(number, radix) {
            plain.push(byte.into());
            rest = after_number;
            continue;
        }
        let mut chars = after.chars();
        plain.extend(chars.next().map(|c| match c {
            'n' => '\n',
            't' => '\t',
            _ => c,
        }));
        rest = chars.as_str();
    }
    plain + rest
}

/// `a{b,c}` as `ab` and `ac`.
fn expand_braces(word: String) -> Vec<String> {
    let mut done = Vec::new();
    let mut pending = vec![word];
    while let Some(word) = pending.pop() {
        let list = word.rsplit_once(BRACE).and_then(|(before, rest)| Some((before, rest.split_once('}')?)));
        let Some((before, (inside, after))) = list.filter(|_| word.len() <= MAX_BRACED_WORD) else {
            done.push(word);
            continue;
        };
        let alternatives = inside.split(',').count();
        if done.len() + pending.len() + alternatives > MAX_ALTERNATIVES || (alternatives == 1 && inside.contains(".."))
        {
            pending.push(format!("{before}{STAR}{after}"));
        } else if alternatives == 1 {
            pending.push(format!("{before}{{{inside}}}{after}"));
        } else {
            pending.extend(inside.rsplit(',').map(|choice| format!("{before}{choice}{after}")));
        }
    }
    done
}
