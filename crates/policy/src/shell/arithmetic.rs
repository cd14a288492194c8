//! `$((…))` with numbers, variables, substitutions, parentheses and `+ - * / %`. Nothing in it assigns.

use super::{
    line::{Obstacle, Reader},
    word,
};

impl Reader<'_> {
    /// After `$((`. Returns the variables and substitutions in it. A shell evaluates their values in turn, so each must
    /// be a number.
    pub(super) fn arithmetic(&mut self) -> Result<Vec<String>, Obstacle> {
        let (mut operands, mut open) = (Vec::new(), 0_usize);
        let (mut has_bare_name, mut may_double_a_sign) = (false, false);
        loop {
            while self.eat_after_spaces("(") {
                open += 1;
            }
            let (plain, rest) =
                self.rest.split_at(self.rest.find(|c| !word::is_name_char(c)).unwrap_or(self.rest.len()));
            self.rest = rest;
            if word::is_name(plain) {
                has_bare_name = true;
                operands.push(word::variable(plain));
            } else if plain.is_empty() && self.eat("$") {
                let mut operand = String::new();
                self.dollar(&mut operand, true)?;
                operands.push(operand);
            } else if plain.is_empty() || !plain.bytes().all(|byte| byte.is_ascii_digit()) {
                return Err(Obstacle::Expansion);
            }
            while open > 0 && self.eat_after_spaces(")") {
                open -= 1;
            }
            if self.eat_after_spaces("))") {
                // With an empty or negative value, `n-$a` could become `n--`, which assigns.
                return if has_bare_name && may_double_a_sign { Err(Obstacle::Evaluated) } else { Ok(operands) };
            }
            may_double_a_sign |= self.rest.starts_with("+$") || self.rest.starts_with("-$");
            self.rest = self.rest.strip_prefix(['+', '-', '*', '/', '%']).ok_or(Obstacle::Expansion)?;
        }
    }

    fn eat_after_spaces(&mut self, prefix: &str) -> bool {
        self.rest = self.rest.trim_start_matches(' ');
        self.eat(prefix)
    }
}
