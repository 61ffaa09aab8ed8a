//! Users' text, figures and times.

use keylane_model::{Key, KeySelector, Time, wire::Payload, words};
use maud::{Markup, html};

use super::exact::spell;

const PREVIEW_CHARS: usize = 120;
/// More than this of a payload is only offered as a file.
const SHOWN_BYTES: usize = 64 * 1024;

/// Text that cannot hide characters, or change the direction of what surrounds it.
pub fn users(text: impl ToString) -> Markup {
    html! { bdi { (visible(&text.to_string(), &[])) } }
}

/// A key as a form takes it, so that it can be copied into one.
pub fn key(key: &Key) -> Markup {
    html! { code { (users(spell(key.as_str()))) } }
}

/// `key ada`, `keys that start with eu/`, `every key`
pub fn keys(keys: &KeySelector) -> Markup {
    html! { @match keys {
        KeySelector::All => strong { "every key" },
        KeySelector::Key(one) => { "key " (key(one)) },
        KeySelector::Prefix(prefix) => { "keys that start with " (key(prefix)) },
    } }
}

/// Like [`users`], for text of several lines.
pub fn lines(text: &str) -> Markup {
    html! { bdi { (visible(&text.replace("\r\n", "\n"), &['\n', '\t'])) } }
}

fn visible(text: &str, kept: &[char]) -> String {
    text.chars().fold(String::new(), |mut shown, character| {
        match words::is_deceptive(character) && !kept.contains(&character) {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
        shown
    })
}

pub fn preview(text: &str) -> Markup {
    html! { code.preview { (users(words::preview(text, PREVIEW_CHARS))) } }
}

/// A sentence of the API's, in which backquotes mark names.
pub fn prose(text: &str) -> Markup {
    html! { @for (index, part) in text.split('`').enumerate() {
        @if index % 2 == 1 { code { (users(part)) } } @else { (visible(part, &['\n'])) }
    } }
}

pub fn number(count: u64) -> Markup {
    html! { span class=[(count == 0).then_some("quiet")] { (words::number(count)) } }
}

/// `4 min ago`, or nothing.
pub fn relative(time: impl Into<Option<Time>>, now: Time) -> Markup {
    html! { @if let Some(time) = time.into() { time datetime=(time) title=(time) { (words::relative(time, now)) } } }
}

/// `4 min`, or a dash.
pub fn age(time: Option<Time>, now: Time) -> Markup {
    html! { @match time {
        Some(time) => time datetime=(time) title=(time) { (words::span(now.since(time))) },
        None => span.quiet { "–" },
    } }
}

pub fn exact(time: Time) -> Markup {
    html! { time datetime=(time) { (time.to_string().replace('T', " ").replace('Z', " UTC")) } }
}

/// `2030-01-31 09:00:00.000 UTC, in 4 min`
pub fn moment(time: Time, now: Time) -> Markup {
    html! { (exact(time)) ", " (relative(time, now)) }
}

pub fn payload(payload: &Payload) -> Markup {
    let (shown, is_whole) = indented(payload.as_json());
    block(&shown, (!is_whole).then_some(payload.as_json().len()))
}

/// A payload that is text, and not JSON.
pub fn body(text: &str) -> Markup {
    block(&text[..text.floor_char_boundary(SHOWN_BYTES)], (text.len() > SHOWN_BYTES).then_some(text.len()))
}

fn block(shown: &str, cut_from_bytes: Option<usize>) -> Markup {
    html! {
        pre.payload tabindex="0" { (lines(shown)) }
        @if let Some(all) = cut_from_bytes { p.quiet { "That is the start of " (words::bytes(all as u64)) "." } }
    }
}

/// Changes only the space between tokens, since parsing would round big numbers. Says whether that is all of it.
fn indented(json: &str) -> (String, bool) {
    let (mut shown, mut depth, mut in_string, mut is_escaped) = (String::new(), 0, false, false);
    for character in json.chars() {
        if shown.len() >= SHOWN_BYTES {
            return (shown, false);
        }
        if in_string {
            (in_string, is_escaped) = (is_escaped || character != '"', !is_escaped && character == '\\');
            shown.push(character);
            continue;
        }
        let (closes, follows_opening) = (matches!(character, '}' | ']'), shown.ends_with(['{', '[']));
        if character.is_ascii_whitespace() {
            continue;
        }
        depth -= usize::from(closes);
        if closes != follows_opening || shown.ends_with(',') {
            shown.extend(["\n", &"  ".repeat(depth)]);
        }
        shown.push(character);
        shown.extend((character == ':').then_some(' '));
        depth += usize::from(matches!(character, '{' | '['));
        in_string = character == '"';
    }
    (shown, true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_payload_is_indented_and_keeps_its_numbers_and_strings() {
        let shown = indented(r#"{"n":12345678901234567890.10, "s":"\"{[,:\\","e":[ ],"l":[1,{}]}"#);
        let lines =
            ["{", r#"  "n": 12345678901234567890.10,"#, r#"  "s": "\"{[,:\\","#, r#"  "e": [],"#, r#"  "l": ["#];
        assert_eq!(shown, (lines.join("\n") + "\n    1,\n    {}\n  ]\n}", true));
        assert!(!indented(&format!("[{}1]", "1,".repeat(SHOWN_BYTES))).1);
    }

    #[test]
    fn users_text_stays_text_and_hides_nothing() {
        assert_eq!(users("<b>\0\n\u{202e}é").0, r"<bdi>&lt;b&gt;\u{0}\n\u{202e}é</bdi>");
    }
}
