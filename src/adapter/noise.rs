//! Tells what a tool's output says from what changes in it on every call: times, durations, process ids, addresses and
//! temporary names. Counts, sizes and percentages are kept, since they show progress. Pure.

use std::sync::LazyLock;

use regex_automata::{meta::Regex, util::syntax};

/// A longer line is data, and is left as it is. That also bounds the time that a search can take.
const MAX_LINE: usize = 4096;

const NOISE: [&str; 15] = [
    // Dates with times, as in ISO 8601 and in file names; then times of day, and seconds since 1970.
    r"\d{4}-\d\d-\d\d([T _]\d\d[:_.-]\d\d([:_.-]\d\d)?([.,_]\d+)?Z?)?",
    r"\b20\d{6}[T_-]?\d{6}",
    r"(^|[^\w:])\d{1,2}:\d\d(:\d\d)?([.,]\d+)?\b",
    r"\b1[7-9]\d{8}(\d{3}){0,3}(\.\d+)?\b",
    // Durations, with the unit after the number or a label before it.
    r"\b(\d+(\.\d+)? ?(ns|us|\xC2\xB5s|ms|s|m|h|(milli)?sec(ond)?s?|min(ute)?s?) ?)+\b",
    r"(?i)\b(duration|elapsed|took|time)(_?ms)?[\x22:= ]+\d+(\.\d+)?( ?[mn]?s\b)?",
    // Process ids, as most programs, node, syslog, sanitizers and Rust's panics print them.
    r"(?i)\b(p?pid|tid|process|thread)( id)?[\x22:=#( ]+\d+",
    r"\(node:\d+\)|[a-z]\[\d{3,}\]:|==\d+==|' \(\d+\) panicked|/proc/\d+|line \d+: +\d+ ",
    // Ports that the kernel chose, addresses in memory, and ids of requests.
    r"(localhost|127\.0\.0\.1|\[::1\]):[3-6]\d{4}\b",
    r"\b0x[0-9a-fA-F]{6,}\b",
    r"(?i)\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b",
    r"(?i)\b(request|trace|correlation)[ _-]?id[\x22:= ]+[\w-]+",
    // Temporary names, and the paths of logs.
    r"/(tmp|temp|T)/[\w.-]+(/pytest-\d+)?",
    r"\btmp[.\w-]{6,}",
    r"/[\w.:-]+\.log\b",
];

/// An estimate of the time left looks like noise, and shows progress.
const TIME_LEFT: &str = r"(?i)\b(eta|remaining)[: ]+[\d:.hms ]+|\b\d[\d:.hms ]*[a-z]* (left|remaining)\b";
/// How far some work has got: `40%`, `4/10` or `4 of 10`.
const MEASURE: &str = r"\b\d+(\.\d+)? ?%|\b\d+( ?/ ?| of )\d+\b";

/// The first pattern is the one to keep.
static PATTERNS: LazyLock<Regex> = LazyLock::new(|| compile(&[&[TIME_LEFT][..], &NOISE].concat()));
static MEASURES: LazyLock<Regex> = LazyLock::new(|| compile(&[MEASURE]));

fn compile(patterns: &[&str]) -> Regex {
    let ascii = syntax::Config::new().unicode(false).utf8(false);
    Regex::builder().syntax(ascii).build_many(patterns).expect("the patterns are valid")
}

pub fn without_noise(output: &str) -> Vec<u8> {
    let mut kept = Vec::with_capacity(output.len());
    for line in output.as_bytes().split_inclusive(|byte| *byte == b'\n') {
        let mut from = 0;
        if line.len() <= MAX_LINE {
            for noise in PATTERNS.find_iter(line).filter(|found| found.pattern().as_usize() > 0) {
                kept.extend(&line[from..noise.start()]);
                from = noise.end();
            }
        }
        kept.extend(&line[from..]);
    }
    kept
}

/// How far an output shows some work to have got.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Extent {
    lines: usize,
    /// The sum of its percentages, and of its counts towards a total.
    done: f64,
}

impl Extent {
    pub fn of(output: &[u8]) -> Self {
        let done = |measure: &[u8]| {
            let number = measure.split(|byte| !byte.is_ascii_digit() && *byte != b'.').next()?;
            str::from_utf8(number).ok()?.parse::<f64>().ok()
        };
        Self {
            lines: output.split(|byte| *byte == b'\n').count(),
            done: MEASURES.find_iter(output).filter_map(|found| done(&output[found.range()])).sum(),
        }
    }

    pub fn furthest(self, other: Self) -> Self {
        Self { lines: self.lines.max(other.lines), done: self.done.max(other.done) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outputs_that_differ_only_in_noise_are_the_same() {
        for (one, other) in [
            (
                "in: /h/.npm/_logs/2026-01-02T03_04_05_678Z-debug-0.log",
                "in: /h/.npm/_logs/2026-01-02T03_04_06_001Z-debug-0.log",
            ),
            ("see /var/log/run-a8Xk.log", "see /var/log/run-Zq01.log"),
            ("2026-01-02T03:04:05.678Z refused", "2026-01-03T13:14:15.000Z refused"),
            ("Fri Jan  2 03:04:05 UTC 2026", "Fri Jan  2 03:05:59 UTC 2026"),
            ("at 1798373130", "at 1798373131.25"),
            ("at 1798373130123456789", "at 1798373130987654321"),
            ("1 failed in 0.52s", "1 failed in 1m 3.1s"),
            ("real\t0m0.003s", "real\t0m1.250s"),
            ("(12 ms) é", "(980 µs) é"),
            ("# duration_ms 41.7", "# duration_ms 39.02"),
            ("worker pid=41 died", "worker pid=4107 died"),
            ("(node:41) Warning", "(node:57) Warning"),
            ("thread 'main' (41) panicked", "thread 'main' (57) panicked"),
            ("<Foo at 0x7f3a2c1d>", "<Foo at 0x7f99ab00>"),
            ("127.0.0.1:40123 reset", "127.0.0.1:51999 reset"),
            ("job 123e4567-e89b-12d3-a456-426614174000", "job 00000000-aaaa-4bbb-8ccc-dddddddddddd"),
            ("no /tmp/tmp.Ab3dEf9xYz/a.c", "no /tmp/tmp.Zk20PqLm1n/a.c"),
            ("/tmp/pytest-of-ann/pytest-3/t0", "/tmp/pytest-of-ann/pytest-4/t0"),
            ("/scratch/tmpa8x_k2lq", "/scratch/tmp0zzb1c7d"),
        ] {
            assert_eq!(without_noise(one), without_noise(other), "{one}");
        }
    }

    #[test]
    fn progress_is_not_noise() {
        for (one, other) in [
            ("03:04:05 [12/200] cc", "03:04:06 [13/200] cc"),
            ("41% after 3s", "42% after 4s"),
            ("Compiling serde v1.0.1", "Compiling syn v2.0.1"),
            ("120M\ttarget", "121M\ttarget"),
            ("step 1041", "step 1042"),
            ("12 modules", "13 modules"),
            ("ETA 0:35", "ETA 0:31"),
            ("5 minutes left", "4 minutes left"),
            ("built /tmp/out/a.o", "built /tmp/out/b.o"),
            ("main.rs:12:10: error", "main.rs:13:10: error"),
        ] {
            assert_ne!(without_noise(one), without_noise(other), "{one}");
        }
    }
}
