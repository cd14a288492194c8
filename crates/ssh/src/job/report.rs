//! What look.sh says of a job.

use bytes::Bytes;
use sshledger_ledger::hosts::{JobLife, JobReport};

use crate::marks::{LONGEST_MARK, Piece, Scanner};

/// More than a shell writes for one command.
const MOST_MARKS: usize = 16;

/// How much of a log to read for `length` bytes of output.
pub(super) fn bytes_for(length: usize) -> usize {
    if length == 0 { 0 } else { length + MOST_MARKS * LONGEST_MARK }
}

pub(super) fn parse(printed: Bytes, length: usize) -> Option<JobReport> {
    let line_end = memchr::memchr(b'\n', &printed)?;
    let words: Vec<&str> = str::from_utf8(printed.get(..line_end)?).ok()?.split_whitespace().collect();
    let [alive @ ("yes" | "no"), cancelled, pid, size, from, reach, nonce, now, ref ending @ ..] = words[..] else {
        return None;
    };
    let number = |word: &str| word.parse::<u64>().ok();
    let life = match ending {
        [code, rest @ ..] => {
            let times = number(now).zip(rest.first().copied().and_then(number));
            JobLife::Exited {
                code: code.parse().ok()?,
                seconds_ago: times.map_or(0, |(now, ended)| now.saturating_sub(ended)),
            }
        }
        [] if alive == "yes" => JobLife::Running,
        [] if pid == "-" => JobLife::Absent,
        [] => JobLife::Gone,
    };
    let log = printed.slice(line_end + 1..);
    let (mut output, marks) = if nonce == "-" { (log, Vec::new()) } else { without_marks(log, nonce, length) };
    output.truncate(length);
    Some(JobReport {
        life,
        cancelled: cancelled == "yes",
        pid: pid.parse().ok(),
        size: if size == "-" { None } else { Some(number(size)?) },
        whole: number(from)?..number(reach)?,
        output,
        marks,
    })
}

fn without_marks(log: Bytes, nonce: &str, length: usize) -> (Bytes, Vec<(usize, usize)>) {
    let (mut scanner, mut output, mut marks) = (Scanner::new(nonce), Vec::new(), Vec::new());
    scanner.push(log);
    while output.len() <= length && marks.len() < MOST_MARKS {
        let unread = scanner.unread_bytes();
        match scanner.next() {
            Some(Piece::Output(bytes)) => output.extend(bytes),
            Some(Piece::Mark(_)) => marks.push((output.len(), unread - scanner.unread_bytes())),
            None => break,
        }
    }
    output.extend(scanner.flush().unwrap_or_default());
    (output.into(), marks)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(printed: &'static str) -> Option<JobReport> {
        super::parse(printed.into(), 3)
    }

    #[test]
    fn only_the_bytes_that_were_asked_for_are_kept() {
        let life = JobLife::Exited { code: 3, seconds_ago: 10 };
        let (output, marks) = ("c\nd".into(), Vec::new());
        let expected = JobReport { life, cancelled: false, pid: Some(7), size: Some(8), whole: 2..8, output, marks };
        assert_eq!(parse("no no 7 8 2 8 - 110 3 100\nc\ndefg"), Some(expected));
        assert_eq!(parse("yes no 7 1 2 1 - 110 \n").unwrap().output, "");
    }

    #[test]
    fn the_shells_marks_are_not_output_and_count_in_the_logs_offsets() {
        let report = parse("no no 7 33 0 33 ab 110 7 100\nx\x1eab:exit 7\x1eyz\x1eab:end\x1ew\x1eab:end\x1e").unwrap();
        assert_eq!(report.output, "xyz");
        assert_eq!([0, 1, 2, 3].map(|bytes| report.log_bytes(bytes)), [0, 12, 13, 22]);
        assert_eq!(parse("no no 7 8 0 8 ab 110 7 100\n\x1ecd:end\x1e").unwrap().output, "\x1ecd");
    }

    #[test]
    fn an_answer_that_makes_no_sense_is_not_taken_for_an_end() {
        for printed in ["", "no no 7 8 0 8 - 110", "Welcome\n", "no no 7 8K 0 8 - 110\n", "no no 7 8 0 8 - 110 x\n"] {
            assert_eq!(parse(printed), None, "{printed}");
        }
    }
}
