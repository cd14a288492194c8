//! What a command that only looks prints, as far as its words tell. Whatever is not here may be any text.

use super::{
    arguments::Shown,
    words::{Kind, Layout, Output, Word},
};
use crate::shell::word::{self, STAR, STATUS};

/// `input` is what it reads from a pipe.
pub fn of(shown: &Shown, input: &Output) -> Output {
    let is_sure = !shown.has_unknown_flags;
    let known = is_sure
        .then(|| numbers(shown).or_else(|| names(shown)).or_else(|| files(shown)).or_else(|| filtered(shown, input)));
    known.flatten().unwrap_or_else(Output::anything)
}

fn numbers(shown: &Shown) -> Option<Output> {
    let operands = shown.operands.len();
    let is_count = |word: &Word| word.text.parse::<u32>().is_ok();
    let texts = || shown.operands.iter().map(|operand| operand.text.as_str());
    let layout = match shown.name.as_str() {
        "pgrep" if shown.has_only("-f -i -v -x -u -U -P --full") => Layout::Lines,
        "pgrep" if shown.has_only("-f -i -v -x -u -U -P --full -c -n -o --count") => Layout::One,
        // A list with commas is as harmless as a number.
        "pgrep" if shown.has_only("-f -x -u -d") && shown.values("-d").eq([","]) => Layout::One,
        "pidof" if shown.has("-s") => Layout::One,
        "pidof" => Layout::Blanks,
        "lsof" if shown.has("-t") && !shown.has("-F -g -R") => Layout::Lines,
        "nproc" if shown.has_only("--all") => Layout::One,
        "id" if shown.has("-u -g") && shown.has_only("-u -g") && operands <= 1 => Layout::One,
        "stat"
            if shown.has_only("-c --format -L") && is_one_of(shown.values("-c --format"), "%s %X %Y %Z %u %g %i") =>
        {
            if shown.has_one_operand() {
                Layout::One
            } else {
                Layout::Lines
            }
        }
        "cat" if shown.has_only("") && shown.has_one_operand() && shown.operands.iter().all(is_a_counter) => {
            Layout::One
        }
        "getconf" if is_one_of(texts(), "PAGESIZE PAGE_SIZE CLK_TCK _NPROCESSORS_ONLN") => Layout::One,
        "seq" if shown.has_only("-w") && shown.operands.iter().all(is_count) => Layout::Lines,
        // BSD puts blanks in front.
        "wc" if operands == 0 => Layout::Blanks,
        "grep" if shown.has("-c") && shown.has_only("-c -i -v -E -F -w") && operands <= 2 => {
            shown.operands.iter().all(|operand| !operand.many).then_some(Layout::One)?
        }
        "systemctl show" if shown.has("--value") && shown.has_only("--value -p --property --user") => {
            let is_pid = shown.values("-p --property").eq(["MainPID"]);
            let is_one_unit =
                shown.has_one_operand() && shown.operands.iter().all(|unit| unit.text.chars().all(word::is_inert));
            is_pid.then_some(if is_one_unit { Layout::One } else { Layout::Lines })?
        }
        "docker inspect" | "podman inspect" if shown.values("-f --format").eq(["{{.State.Pid}}"]) => {
            if shown.has_one_operand() { Layout::One } else { Layout::Lines }
        }
        _ => return None,
    };
    Some(Output::of([Word::printed(STATUS)], layout))
}

/// A file of the kernel that holds one number.
fn is_a_counter(file: &Word) -> bool {
    #[rustfmt::skip]
    const STARTS_AND_ENDS: &[(&str, &str)] = &[
        ("/sys/block/", "/size"), ("/sys/class/net/", "x_bytes"), ("/sys/class/thermal/", "/temp"),
        ("/sys/fs/cgroup/", "/memory.current"), ("/proc/sys/net/", "/nf_conntrack_count"), ("/proc/sys/net/", "/nf_conntrack_max"),
    ];
    let fits = |(start, end): &(&str, &str)| file.text.starts_with(start) && file.text.ends_with(end);
    file.is_known() && !crate::path::climbs(&file.text) && STARTS_AND_ENDS.iter().any(fits)
}

/// Whether there is one text, and it is listed.
fn is_one_of<'a>(mut texts: impl Iterator<Item = &'a str>, listed: &str) -> bool {
    texts.next().is_some_and(|text| listed.split(' ').any(|it| it == text)) && texts.next().is_none()
}

/// Those that hold no slash, and start with neither a dash nor a dot.
fn names(shown: &Shown) -> Option<Output> {
    let format = || shown.values("--format");
    let (text, layout): (String, _) = match shown.name.as_str() {
        "echo" if shown.operands.is_empty() => return Some(Output::of([], Layout::One)),
        "true" => return Some(Output::of([], Layout::One)),
        "whoami" | "arch" => (STAR.into(), Layout::One),
        "hostname" if shown.has_only("-s -f") => (STAR.into(), Layout::One),
        "uname" if shown.has_only("-r") || shown.has_only("-m") => (STAR.into(), Layout::One),
        "id" if shown.has("-u -g") && shown.has_only("-u -g -n") => (STAR.into(), Layout::Blanks),
        "date" => return date(&shown.operands.first()?.text),
        "git rev-parse" if shown.has_only("--short") && shown.operands == [Word::written("HEAD")] => {
            (STAR.into(), Layout::One)
        }
        "git merge-base" if shown.has_only("") => (STAR.into(), Layout::One),
        "docker ps" | "podman ps" | "docker images" | "docker-compose ps" | "docker compose ps" => {
            let prints_ids = shown.has("-q --quiet") && format().next().is_none();
            let prints_names = shown.name == "docker ps" && (format().eq(["{{.Names}}"]) || format().eq(["{{.ID}}"]));
            (prints_ids || prints_names).then_some((STAR.into(), Layout::Lines))?
        }
        _ => return None,
    };
    Some(Output::of([Word::printed(text)], layout))
}

/// Only digits, punctuation and the names of months and days, so that a year before 0 makes no flag of it.
fn date(format: &str) -> Option<Output> {
    let (mut text, mut is_conversion, mut is_padded) = (String::new(), true, false);
    for letter in format.strip_prefix("+%").filter(|format| !format.contains(".."))?.chars() {
        match (std::mem::take(&mut is_conversion), letter) {
            (true, 'Y' | 'y' | 'm' | 'd' | 'H' | 'M' | 'S' | 'j' | 's') => text.push(STATUS),
            (true, 'F') => text.extend([STATUS, '-', STATUS, '-', STATUS]),
            (true, 'T') => text.extend([STATUS, ':', STATUS, ':', STATUS]),
            (true, 'e' | 'b' | 'a') => {
                // After a year before 0, a name would be a row of flags.
                (!format.starts_with("+%Y") && !format.starts_with("+%F") && !format.starts_with("+%s"))
                    .then_some(())?;
                text.push(if letter == 'e' { STATUS } else { STAR });
                is_padded = true;
            }
            (false, '%') => is_conversion = true,
            (false, '0'..='9' | '-' | ':' | '_' | '.' | ' ' | '/') => text.push(letter),
            _ => return None,
        }
    }
    // With a blank in it, it counts as any text outside quotes.
    let padded = is_padded.then(|| format!(" {text}"));
    Some(Output::of(padded.into_iter().chain([text]).map(Word::printed), Layout::One))
}

fn files(shown: &Shown) -> Option<Output> {
    let operands = || shown.operands.iter().filter(|operand| !operand.is_empty());
    let as_file = |word: &Word| Word { kind: word.kind.clone().max(Kind::File), many: false, ..word.clone() };
    // A blank that the agent wrote would start a word of its choice.
    operands().all(|operand| operand.text.chars().all(|c| word::is_inert(c) || word::is_mark(c))).then_some(())?;
    match shown.name.as_str() {
        // Where a program lies is for the account's `PATH` to say. A builtin has only its name.
        "which" | "command"
            if !shown.has("-V") && operands().all(|name| name.is_known() && !name.text.contains('/')) =>
        {
            let programs = operands()
                .flat_map(|name| [format!("/usr/{STAR}/{}", name.text), name.text.clone()])
                .map(Word::printed);
            Some(Output::of(programs, Layout::Blanks))
        }
        "git ls-files" if shown.has_only("") && shown.operands.is_empty() => {
            let file = Word { may_be_flag: true, ..found(&Word::written("."), &STAR.to_string()) };
            Some(Output::of([file], Layout::Lines))
        }
        "ls" if shown.has("-d") && shown.has_only("-d -1 -t -r -S -v") => {
            let itself = operands().next().is_none().then(|| Word::written("."));
            Some(Output::of(operands().chain(&itself).map(as_file), Layout::Lines))
        }
        "ls" if shown.has_only("-1 -t -r -S -v") => {
            // The entries of a directory come without its name.
            Some(Output::of(operands().map(as_file).chain([Word::unknown(Kind::File)]), Layout::Lines))
        }
        "grep" if shown.has("-l") && shown.has_only("-l -r -R -i -E -F -w -s -I -Z --include --exclude-dir") => {
            let (places, descends) = (shown.operands.get(1..).filter(|places| !places.is_empty())?, shown.has("-r -R"));
            let items = places
                .iter()
                .flat_map(|place| [Some(as_file(place)), descends.then(|| found(place, &STAR.to_string()))]);
            Some(Output::of(items.flatten(), if shown.has("-Z") { Layout::Nuls } else { Layout::Lines }))
        }
        _ => None,
    }
}

/// A file of this name at any depth below `start`.
pub fn found(start: &Word, name: &str) -> Word {
    if start.kind > Kind::File || crate::path::climbs(&start.text) {
        return Word::unknown(Kind::Anything);
    }
    let text = format!("{}/{name}", start.text.trim_end_matches('/'));
    Word { text, kind: Kind::Found(start.text.clone()), many: false, may_be_flag: start.may_be_flag }
}

/// Of a program that passes on some of the lines of its input, whole.
fn filtered(shown: &Shown, input: &Output) -> Option<Output> {
    let operands = shown.operands.len();
    let keeps_lines = match shown.name.as_str() {
        "head" | "tail" => operands == 0 && shown.has_only("-# -n --lines"),
        "sort" => operands == 0 && shown.has_only("-r -n -u -V -h -k -t"),
        "uniq" | "tac" | "cat" => operands == 0 && shown.has_only(""),
        "grep" | "egrep" => shown.has_one_operand() && shown.has_only("-v -i -E -F -w -x -m"),
        _ => false,
    };
    let is_one = shown.values("-# -n --lines").eq(["1"]) && input.layout == Layout::Lines;
    let input = input.as_text();
    keeps_lines.then_some(Output { layout: if is_one { Layout::One } else { input.layout }, ..input })
}
