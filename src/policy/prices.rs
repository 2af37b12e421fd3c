//! What a model's tokens cost.

use std::{collections::BTreeMap, sync::LazyLock};

use regex_automata::meta::Regex;

use super::parse;
use crate::model::{Price, Usage};

pub type Prices = BTreeMap<String, Price>;

static BUILT_IN: LazyLock<Prices> = LazyLock::new(|| {
    parse::toml("prices", include_bytes!("prices.toml")).expect("the built-in prices are valid")
});

/// What a cloud, a router or a snapshot adds to a model's name.
static AFFIXES: LazyLock<Regex> = LazyLock::new(|| {
    let start = r"^(.*/)?([a-z-]+\.)?((anthropic|openai|google)\.)?";
    let end = r"([-@][0-9]{8}|-[0-9]{4}-[0-9]{2}-[0-9]{2})?(-v[0-9](:[0-9])?)?(\[1m\]|-latest)?$";
    Regex::new(&format!("(?s){start}(?<name>.+?){end}")).expect("the pattern is valid")
});

/// The service that a request asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Tier {
    #[default]
    Standard,
    Priority,
    Ultrafast,
}

/// `own` are those of config.toml.
pub fn find(own: &Prices, model: &str) -> Option<Price> {
    if let Some(price) = own.get(model) {
        return Some(*price);
    }
    let (model, mut found) = (model.to_lowercase(), AFFIXES.create_captures());
    AFFIXES.captures(&model, &mut found);
    let bare = found.get_group_by_name("name").map_or(&*model, |span| &model[span.range()]);
    // Some write `claude-sonnet-4.5`.
    let is_it = |name: &str| {
        [&*model, bare].iter().any(|it| name.replace('.', "-").eq_ignore_ascii_case(&it.replace('.', "-")))
    };
    own.iter().chain(BUILT_IN.iter()).find(|(name, _)| is_it(name)).map(|(_, price)| *price)
}

/// In US dollars. `written_for_an_hour` is a part of the tokens that were written to a cache.
pub fn cost(price: &Price, usage: &Usage, written_for_an_hour: u64, tier: Tier) -> f64 {
    let cache_write = price.cache_write.unwrap_or(price.input);
    let fresh =
        usage.input_tokens.saturating_sub(usage.cached_input_tokens).saturating_sub(usage.cache_write_tokens);
    let mut input = fresh as f64 * price.input
        + usage.cached_input_tokens as f64 * price.cached_input.unwrap_or(price.input)
        + usage.cache_write_tokens.saturating_sub(written_for_an_hour) as f64 * cache_write
        + written_for_an_hour as f64 * price.cache_write_1h.unwrap_or(cache_write);
    let mut output = usage.output_tokens.saturating_sub(usage.thinking_tokens) as f64 * price.output
        + usage.thinking_tokens as f64 * price.thinking.unwrap_or(price.output);
    if let Some(long) = price.long.filter(|long| usage.input_tokens > long.above) {
        input *= long.input / price.input;
        output *= long.output / price.output;
    }
    let factor = match tier {
        Tier::Standard => 1.0,
        Tier::Priority => price.priority.unwrap_or(2.0),
        Tier::Ultrafast => 6.0,
    };
    (input + output) * factor / 1e6
}

pub fn problem_of(price: &Price) -> Option<&'static str> {
    let Price { input, output, cached_input, cache_write, cache_write_1h, thinking, priority, long } = *price;
    let optional = [cached_input, cache_write, cache_write_1h, thinking, priority].into_iter().flatten();
    let mut all =
        [input, output].into_iter().chain(optional).chain(long.iter().flat_map(|it| [it.input, it.output]));
    if !all.all(|dollars| (0.0..=1e6).contains(&dollars)) {
        Some("takes US dollars for a million tokens, from 0 to 1000000")
    } else if long.is_some() && (input == 0.0 || output == 0.0) {
        Some("needs `input` and `output` above zero to have `long`")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_is_found_under_each_name_that_it_goes_by_and_no_other() {
        let input = |model| find(&Prices::new(), model).map(|price| price.input);
        for model in [
            "claude-sonnet-4-5-20250929",
            "claude-sonnet-4.5",
            "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
            "claude-sonnet-4-5@20250929",
            "anthropic/Claude-Sonnet-4.5",
            "claude-sonnet-4-5[1m]",
        ] {
            assert_eq!(input(model), Some(3.0), "{model}");
        }
        let others = ["gpt-5-2025-08-07", "gpt-5.2-pro", "models/gemini-2.5-flash", "gpt-5-turbo", ""];
        assert_eq!(others.map(input), [Some(1.25), Some(21.0), Some(0.3), None, None]);
        assert!(BUILT_IN.values().all(|price| problem_of(price).is_none()));
    }

    #[test]
    fn each_kind_of_token_has_its_own_price() {
        let text = b"input = 1\noutput = 10\ncached_input = 0.1\ncache_write = 2\ncache_write_1h = 4\nthinking = 20\n\
                     long = { above = 1000000, input = 2, output = 15 }";
        let price = parse::toml("test", text).unwrap();
        let usage = Usage {
            input_tokens: 1_000_000,
            cached_input_tokens: 500_000,
            cache_write_tokens: 300_000,
            output_tokens: 300_000,
            thinking_tokens: 100_000,
            ..Usage::default()
        };
        assert_eq!(cost(&price, &usage, 100_000, Tier::Standard), 5.05);
        assert_eq!(cost(&price, &usage, 100_000, Tier::Priority), 10.1);
        assert_eq!(cost(&price, &Usage { input_tokens: 2_000_000, ..usage }, 100_000, Tier::Standard), 10.1);
    }
}
