//! The full grammar, through tree-sitter. What it finds can stop a command, and never allows one.

use std::{cell::RefCell, collections::HashMap, ops::ControlFlow};

use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

use super::{Fuel, Script, Simple, unquote};

/// The parser reports every 100 operations. Recovering from an error makes them far slower.
const FUEL_PER_REPORT: usize = 16 << 10;
const FUEL_PER_REPORT_IN_ERROR: usize = 512 << 10;
const FUEL_PER_PARSE: usize = 8 << 10;
const CHUNK: usize = 128;

pub fn parse(text: &str, fuel: &mut Fuel) -> Script {
    let Some(tree) = syntax_tree(&tame(text), fuel) else { return Script { incomplete: true, ..Script::default() } };
    let mut walk = Walk { text, fuel, script: Script::default(), ends: HashMap::new(), functions: Vec::new() };
    let mut cursor = tree.walk();
    let mut pending = vec![tree.root_node()];
    while let Some(node) = pending.pop() {
        let children: Vec<Node> = node.children(&mut cursor).collect();
        walk.visit(node, &children);
        pending.extend(children.iter().rev().filter(|child| child.is_named() && child.kind() != "heredoc_body"));
    }
    walk.script.incomplete |= tree.root_node().has_error() || !walk.fuel.burn(0);
    walk.script
}

/// The same text with `_` for the bytes that the grammar misreads; words are then taken from the original.
///
/// It treats `\r`, `\ ` and other spaces as blanks, joins a line that starts with a backslash to the one before,
/// and hands code points to C's `isdigit`, which reads out of bounds on large ones.
fn tame(text: &str) -> Vec<u8> {
    let tamed = |byte: u8| if byte.is_ascii_graphic() || b" \t\n".contains(&byte) { byte } else { b'_' };
    let mut bytes: Vec<u8> = text.bytes().map(tamed).collect();
    let mut at = 0;
    while let Some(&byte) = bytes.get(at) {
        let starts_line = bytes.get(at.wrapping_sub(1)) == Some(&b'\n');
        if let Some(pair @ [b'\\', _]) = bytes.get_mut(at..at + 2)
            && pair.last().is_some_and(|c| b" \t".contains(c) || (starts_line && c.is_ascii_alphanumeric()))
        {
            pair.fill(b'_');
        }
        at += if byte == b'\\' { 2 } else { 1 };
    }
    bytes.push(b'\n');
    bytes
}

/// The text goes in small chunks, so that looking ahead and reading again burn fuel too.
fn syntax_tree(bytes: &[u8], fuel: &mut Fuel) -> Option<Tree> {
    fuel.burn(FUEL_PER_PARSE).then_some(())?;
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    let fuel = RefCell::new(fuel);
    let mut read = |offset: usize, _| {
        let rest = bytes.get(offset..).filter(|_| fuel.borrow_mut().burn(4 * CHUNK)).unwrap_or_default();
        rest.get(..CHUNK).unwrap_or(rest)
    };
    let mut report = |state: &ParseState| {
        let cost = if state.has_error() { FUEL_PER_REPORT_IN_ERROR } else { FUEL_PER_REPORT };
        if fuel.borrow_mut().burn(cost) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    parser.parse_with_options(&mut read, None, Some(ParseOptions::new().progress_callback(&mut report)))
}

struct Walk<'a> {
    text: &'a str,
    fuel: &'a mut Fuel,
    script: Script,
    /// Which command ends at an offset. The grammar hangs a redirection on a whole list, and a pipe after a
    /// here-document on the document, so neighbours are found by position.
    ends: HashMap<usize, usize>,
    /// The name and end of each enclosing function.
    functions: Vec<(&'a str, usize)>,
}

impl<'a> Walk<'a> {
    fn visit(&mut self, node: Node, children: &[Node]) {
        match node.kind() {
            "command" => self.command(node, children),
            "declaration_command" | "unset_command" => {
                self.push(Simple { words: self.words(children.iter().take(1)), ..Simple::default() });
            }
            "for_statement" => {
                let head = children.iter().take_while(|child| !matches!(child.kind(), ";" | "do_group"));
                self.push(Simple { words: self.words(head), ..Simple::default() });
            }
            "variable_assignment" => {
                let name = children.first().map(|name| self.source(*name)).unwrap_or_default();
                let value = self.words(children.iter().skip(2)).concat();
                self.push(Simple { assignment: Some((name.to_owned(), value)), ..Simple::default() });
            }
            "file_redirect" | "herestring_redirect" => self.redirect(node, children),
            "heredoc_redirect" => self.here_document(node, children),
            "function_definition" => {
                let name = node.child_by_field_name("name").map(|name| self.source(name));
                self.functions.push((name.unwrap_or_default(), node.end_byte()));
            }
            _ => {}
        }
    }

    fn command(&mut self, node: Node, children: &[Node]) {
        let parts = children.iter().skip_while(|child| child.kind() != "command_name");
        let parts: Vec<&Node> = parts.filter(|child| child.kind() != "herestring_redirect").collect();
        let words = self.words(parts.iter().copied());
        let before_pipe = self.before(node.start_byte()).strip_suffix('|').filter(|rest| !rest.ends_with('|'));
        let piped_from = before_pipe.and_then(|rest| self.ends.get(&self.before(rest.len()).len())).copied();

        while self.functions.pop_if(|(_, end)| *end <= node.start_byte()).is_some() {}
        let after = self.text.get(node.end_byte()..).unwrap_or_default().trim_start_matches(' ');
        let forks = before_pipe.is_some() || (after.starts_with('&') && !after.starts_with("&&"));
        let recurses = self.functions.last().is_some_and(|(name, _)| words.first().is_some_and(|word| word == name));
        self.script.fork_bomb |= forks && recurses;

        let index = self.push(Simple { words, piped_from, ..Simple::default() });
        self.ends.extend(parts.iter().map(|part| (part.end_byte(), index)));
    }

    fn redirect(&mut self, node: Node, children: &[Node]) {
        let mut parts = children.iter().skip_while(|child| child.is_named());
        let operator = parts.next().map(|operator| operator.kind()).unwrap_or_default();
        let mut words = self.words(parts).into_iter();
        let target = if operator.ends_with('-') { None } else { words.next() };
        let more: Vec<String> = words.collect();
        // For dash, `a &>file b` is `a &` and then `>file b`.
        if operator.starts_with('&') && !more.is_empty() {
            self.push(Simple { words: more.clone(), ..Simple::default() });
        }
        let Some(owner) = self.owner(node, node.end_byte()) else { return };
        owner.words.extend(more);
        match operator {
            "<<<" => owner.input = target,
            "<" => owner.reads.extend(target),
            "<&" | ">&" if target.as_ref().is_some_and(|fd| fd.parse::<u32>().is_ok()) => {}
            _ => owner.writes.extend(target),
        }
    }

    fn here_document(&mut self, node: Node, children: &[Node]) {
        let child = |kind: &str| children.iter().find(|child| child.kind() == kind).copied();
        let Some(start) = child("heredoc_start") else { return };
        let body = child("heredoc_body").map(|body| self.source(body)).unwrap_or_default();
        // The grammar misses backquotes in a body, and finds them in a string.
        if !self.source(start).contains(['\'', '"', '\\']) && (body.contains('`') || body.contains("$(")) {
            self.script.embedded.push(format!(": \"{}\"", body.replace('"', "'")));
        }
        let arguments: Vec<Node> = node.children_by_field_name("argument", &mut node.walk()).collect();
        let more = self.words(arguments.iter());
        if let Some(owner) = self.owner(node, start.end_byte()) {
            owner.words.extend(more);
            owner.input = Some(body.to_owned());
        }
    }

    /// The command before a redirection, which now reaches to `end`.
    fn owner(&mut self, redirect: Node, end: usize) -> Option<&mut Simple> {
        let found = self.ends.get(&self.before(redirect.start_byte()).len()).copied();
        let index = found.unwrap_or_else(|| self.push(Simple::default()));
        self.ends.insert(end, index);
        self.script.commands.get_mut(index)
    }

    fn push(&mut self, simple: Simple) -> usize {
        self.script.commands.push(simple);
        self.script.commands.len() - 1
    }

    fn words<'n>(&self, nodes: impl Iterator<Item = &'n Node<'n>>) -> Vec<String> {
        unquote::words(self.text, nodes.copied())
    }

    /// The text up to the last token before `offset`.
    fn before(&self, offset: usize) -> &'a str {
        self.text.get(..offset).unwrap_or_default().trim_end_matches([' ', '\t', '\n', '\\'])
    }

    fn source(&self, node: Node) -> &'a str {
        unquote::source(self.text, node)
    }
}
