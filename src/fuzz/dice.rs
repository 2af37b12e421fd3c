//! Choices that follow from the input, so that a seed is plain protocol and a finding repeats.

pub struct Dice(u64);

impl Dice {
    pub fn of(input: &[u8]) -> Self {
        Self(crc32fast::hash(input).into())
    }

    pub fn below(&mut self, bound: usize) -> usize {
        // Knuth's linear congruential generator, whose high bits are the good ones.
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }

    /// `bytes` in pieces, none of them empty.
    pub fn cut<'a>(&mut self, mut bytes: &'a [u8]) -> Vec<&'a [u8]> {
        let longest = [1, 7, 100, 5000][self.below(4)].max(bytes.len() / 200);
        std::iter::from_fn(|| {
            let length = bytes.len().min(1 + self.below(longest));
            bytes.split_off(..length).filter(|piece| !piece.is_empty())
        })
        .collect()
    }
}
