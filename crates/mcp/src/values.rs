//! A bound on what a message becomes once it is parsed. Two bytes of `[0,0,…]` take hundreds in memory.

/// The largest call has about a thousand.
const MOST_VALUES: usize = 100_000;

pub const REFUSAL: &str = "The request holds more than 100,000 JSON values. Send less.";

/// Counts the marks that a value follows, outside strings. Whether it is JSON at all is for the parser to say.
pub fn are_too_many(json: &[u8]) -> bool {
    let (mut rest, mut values) = (json, 0);
    while let [byte, after @ ..] = rest
        && values <= MOST_VALUES
    {
        values += usize::from(b"[{,".contains(byte));
        rest = if *byte == b'"' { after_string(after) } else { after };
    }
    values > MOST_VALUES
}

fn after_string(mut rest: &[u8]) -> &[u8] {
    loop {
        match memchr::memchr2(b'"', b'\\', rest).and_then(|at| rest.get(at..)) {
            Some([b'\\', _, after @ ..]) => rest = after,
            Some([b'"', after @ ..]) => return after,
            _ => return &[],
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_count_and_what_strings_hold_does_not() {
        let too_many = |value: serde_json::Value| are_too_many(value.to_string().as_bytes());
        assert!(!too_many(json!(vec![0; MOST_VALUES])));
        assert!(too_many(json!(["\\", vec![0; MOST_VALUES]])));
        assert!(!too_many(json!({"content": "\",[{\\".repeat(MOST_VALUES)})));
    }
}
