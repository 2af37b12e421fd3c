#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| pinfold::fuzz::meter::check(input));
