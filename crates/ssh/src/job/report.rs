//! What look.sh says of a job.

use bytes::Bytes;
use sshledger_ledger::hosts::{JobLife, JobReport};

pub(super) fn parse(printed: Bytes, length: usize) -> Option<JobReport> {
    let line_end = memchr::memchr(b'\n', &printed)?;
    let words: Vec<&str> = str::from_utf8(printed.get(..line_end)?).ok()?.split_whitespace().collect();
    let [alive @ ("yes" | "no"), cancelled, pid, size, from, reach, now, ref ending @ ..] = words[..] else {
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
    let start = line_end + 1;
    Some(JobReport {
        life,
        cancelled: cancelled == "yes",
        pid: pid.parse().ok(),
        size: if size == "-" { None } else { Some(number(size)?) },
        whole: number(from)?..number(reach)?,
        output: printed.slice(start..printed.len().min(start + length)),
    })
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
        let expected =
            JobReport { life, cancelled: false, pid: Some(7), size: Some(8), whole: 2..8, output: "c\nd".into() };
        assert_eq!(parse("no no 7 8 2 8 110 3 100\nc\ndefg"), Some(expected));
        assert_eq!(parse("yes no 7 1 2 1 110 \n").unwrap().output, "");
    }

    #[test]
    fn an_answer_that_makes_no_sense_is_not_taken_for_an_end() {
        for printed in ["", "no no 7 8 0 8 110", "Welcome\n", "no no 7 8K 0 8 110\n", "no no 7 8 0 8 110 x\n"] {
            assert_eq!(parse(printed), None, "{printed}");
        }
    }
}
