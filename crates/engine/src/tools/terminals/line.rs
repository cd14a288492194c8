//! The line that is being typed, as far as the keys tell. A command is judged whole, however it is cut into sends.

/// A terminal takes no longer one.
const LONGEST_LINE: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Line {
    text: String,
    /// By keys whose effect only the screen shows.
    is_edited: bool,
}

#[derive(Debug, PartialEq)]
pub(super) struct Typed {
    /// The lines that the keys enter, each with its `\n`, and then what is left.
    pub text: String,
    /// A line was entered before the screen could show what the keys had made of it.
    pub unclear: bool,
    pub rest: Line,
}

impl Line {
    /// `is_shown` says that the screen has the line as it was before these keys.
    pub fn follow(&self, keys: &str, is_shown: bool) -> Typed {
        let is_read_from_the_screen = is_shown && keys.starts_with('\n');
        let mut is_edited = self.is_edited && !is_read_from_the_screen;
        let (mut entered, mut line, mut unclear) = (String::new(), self.text.clone(), false);
        let mut keys = keys.chars().peekable();
        while let Some(key) = keys.next() {
            match key {
                // The shell goes on with the same command.
                '\n' if line.ends_with('\\') => line.push('\n'),
                '\n' => {
                    entered.extend(line.drain(..).chain(['\n']));
                    unclear |= std::mem::take(&mut is_edited);
                }
                '\x7f' | '\x08' => drop(line.pop()),
                '\x03' => (line, is_edited) = (String::new(), false),
                '\x15' => line.clear(),
                '\x04' if line.is_empty() && !is_edited => {}
                '\x0c' | '\x1a' | '\x1c' => {}
                // Ctrl-D hands the line to a program without Enter. In bash, Ctrl-O and Ctrl-X Ctrl-E run it.
                '\x04' | '\x0f' | '\x18' => {
                    entered.extend(line.chars().chain(['\n']));
                    unclear |= is_edited || key != '\x04';
                    is_edited = true;
                }
                '\x1b' => {
                    if keys.next_if(|next| matches!(next, '[' | 'O')).is_some() {
                        keys.find(|key| ('@'..='~').contains(key) || key.is_control())
                            .inspect(|end| unclear |= end.is_control());
                    }
                    is_edited = true;
                }
                _ if key.is_control() => is_edited = true,
                _ => line.push(key),
            }
        }
        let text = entered + &line;
        if line.len() > LONGEST_LINE {
            (unclear, line) = (true, String::new());
        }
        Typed { text, unclear, rest: Self { text: line, is_edited } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn follow(sends: &[&str]) -> (String, bool) {
        let last = sends.iter().fold(Line::default().follow("", true), |before, keys| before.rest.follow(keys, true));
        (last.text, last.unclear)
    }

    #[test]
    fn a_line_is_the_same_however_it_is_cut_or_corrected() {
        for sends in [
            &["rm -rf x\n"][..],
            &["rm -", "r", "f x", "\n"],
            &["ls\x15rm -rg\x7ff x\n"],
            &["ls\n", "no\x03", "rm -rf x\n"],
        ] {
            assert_eq!(follow(sends), ("rm -rf x\n".into(), false));
        }
        assert_eq!(follow(&["rm \\\n", "-rf x\n"]), ("rm \\\n-rf x\n".into(), false));
    }

    #[test]
    fn a_line_that_is_edited_and_entered_at_once_is_unclear() {
        for keys in ["\x1b[A\n", "r\t\n", "m -rf x\x01r\n", "x\x0f", "rm -rf x\x1b[\n"] {
            assert!(follow(&[keys]).1, "{keys:?}");
        }
        assert!(!follow(&["\x1b[A", "\n"]).1);
        assert!(follow(&["m -rf x\x01", "r\n"]).1);
        assert!(Line::default().follow("\x1b[A", true).rest.follow("\n", false).unclear);
    }

    #[test]
    fn keys_that_run_a_line_without_enter_enter_it() {
        for keys in ["rm -rf x\x04", "rm -rf x\x0f", "rm -rf x\x18\x05"] {
            assert!(follow(&[keys]).0.starts_with("rm -rf x\n"), "{keys:?}");
        }
        assert_eq!(follow(&["\x04"]), (String::new(), false));
    }
}
