//! Each check on its seeds, and on mutations of them that are the same at every run.

use std::{fs, panic, path::Path};

use fastrand::Rng;

/// What parsers tend to trip over.
const SNIPPETS: [&str; 16] = [
    "\n",
    "\0",
    "\"",
    "/",
    "..",
    "%2e",
    "%2F",
    "*",
    ":",
    "{",
    "é",
    "-1",
    "1e999",
    "null",
    "0000",
    "18446744073709551615",
];

fn seeds(directories: &[&str]) -> Vec<Vec<u8>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = directories.iter().flat_map(|directory| fs::read_dir(root.join(directory)).unwrap());
    let mut paths: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_none_or(|extension| extension != "rs"));
    paths.sort();
    paths.iter().map(|path| fs::read(path).unwrap()).collect()
}

fn mutate(input: &mut Vec<u8>, other: &[u8], random: &mut Rng) {
    let mut span = |length: usize| {
        let start = random.usize(..=length);
        start..length.min(start + random.usize(..=24))
    };
    let (here, there) = (span(input.len()), span(other.len()));
    let (replaced, with) = match random.u8(..5) {
        0 => (here, Vec::new()),
        1 => (here, other[there].into()),
        2 => (here.start..here.start, other[there].into()),
        3 => (here.start..here.start, SNIPPETS[random.usize(..SNIPPETS.len())].into()),
        _ => (here.start..here.end.min(here.start + 1), vec![random.u8(..)]),
    };
    input.splice(replaced, with);
}

fn drive(check: fn(&[u8]), directories: &[&str], mutations: usize) {
    let (seeds, mut random) = (seeds(directories), Rng::with_seed(1));
    let mutants = seeds.iter().cycle().take(mutations).map(|seed| {
        let mut input = seed.clone();
        for _ in 0..random.usize(1..=3) {
            mutate(&mut input, &seeds[random.usize(..seeds.len())], &mut random);
        }
        input
    });
    for input in seeds.iter().cloned().chain(mutants) {
        assert!(panic::catch_unwind(|| check(&input)).is_ok(), "for the input b\"{}\"", input.escape_ascii());
    }
}

#[test]
fn any_output_of_a_cli_gives_bounded_events_and_an_honest_outcome() {
    drive(super::adapter::check, &["fuzz/seeds/adapter", "src/adapter/recordings"], 60);
}

#[test]
fn any_graphql_request_is_judged_and_hides_no_mutation() {
    drive(super::graphql::check, &["fuzz/seeds/graphql"], 500);
}

#[test]
fn any_answer_of_a_model_counts_the_same_in_any_pieces_and_is_not_free_when_cut() {
    drive(super::meter::check, &["fuzz/seeds/meter"], 600);
}

#[test]
fn any_url_reaches_the_server_as_the_client_wrote_it() {
    drive(super::respell::check, &["fuzz/seeds/respell"], 1000);
}

#[test]
fn any_host_has_one_spelling_and_a_pattern_matches_what_it_covers() {
    drive(super::host::check, &["fuzz/seeds/host"], 1000);
}

#[test]
fn any_log_reads_the_same_as_it_grows_and_damage_changes_no_event() {
    drive(super::log::check, &["fuzz/seeds/log"], 200);
}

#[test]
fn any_message_that_is_understood_can_be_passed_on() {
    drive(super::message::check, &["fuzz/seeds/message"], 500);
}

#[test]
fn any_policy_survives_storage_and_lifts_no_deny() {
    drive(super::policy::check, &["fuzz/seeds/policy", "policies"], 400);
}

#[test]
fn any_push_that_passes_names_only_allowed_refs() {
    drive(super::push::check, &["fuzz/seeds/push"], 2000);
}

#[test]
fn any_socks_greeting_is_read_as_the_rfcs_say() {
    drive(super::socks::check, &["fuzz/seeds/socks"], 3000);
}
