//! Text in columns.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::model::printable;

/// The last column is cut to fit a terminal, but never below this; and to the second where there is none.
const LAST_COLUMN: (usize, usize) = (20, 200);

/// Lines with each column as wide as its widest cell.
pub fn columns(rows: &[Vec<String>]) -> Vec<String> {
    aligned(rows, |used| match terminal_size::terminal_size_of(std::io::stdout()) {
        Some((width, _)) => usize::from(width.0).saturating_sub(used).max(LAST_COLUMN.0),
        None => LAST_COLUMN.1,
    })
}

/// The same under a heading, with a dash for each cell that has nothing.
pub fn headed<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = [Option<String>; N]>,
) -> Vec<String> {
    let rows = rows.map(|row| row.map(|cell| cell.unwrap_or("-".into())).to_vec());
    columns(&[heading.map(String::from).to_vec()].into_iter().chain(rows).collect::<Vec<_>>())
}

/// Names and their values, uncut. A name without a value is left out.
pub fn fields(fields: Vec<(&str, Option<String>)>) -> Vec<String> {
    let rows: Vec<_> =
        fields.into_iter().filter_map(|(name, value)| Some(vec![name.into(), value?])).collect();
    aligned(&rows, |_| usize::MAX)
}

fn aligned(rows: &[Vec<String>], room_after: impl Fn(usize) -> usize) -> Vec<String> {
    let rows: Vec<Vec<String>> =
        rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let padded_columns = rows.first().map_or(0, |row| row.len().saturating_sub(1));
    let widths: Vec<_> =
        (0..padded_columns).map(|at| rows.iter().map(|row| row[at].width()).max().unwrap_or(0) + 2).collect();
    let room = room_after(widths.iter().sum());
    let line = |row: &Vec<String>| {
        let padded = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell}{}", " ".repeat(width - cell.width())));
        padded.chain(row.last().map(|last| cut(last, room))).collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

pub fn cut(text: &str, room: usize) -> String {
    if text.width() <= room {
        return text.into();
    }
    let mut used = 1;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used <= room
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_and_control_characters_keep_the_columns_straight() {
        let rows =
            [["A", "B"], ["日本", "日本語です"], ["\n", "x"]].map(|row| row.map(String::from).to_vec());
        assert_eq!(aligned(&rows, |_| 6), ["A     B", "日本  日本…", "\\n    x"]);
    }
}
