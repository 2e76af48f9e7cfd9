//! The report as one page, which needs no script and no other file.

use super::{Outcome, Section};

const STYLE: &str = include_str!("style.css");

pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

pub fn page(outcome: &Outcome) -> String {
    let warning = |text: &String| format!("<p class=\"warning\">{}</p>\n", escape(text));
    let warnings: String = outcome.warnings.iter().map(warning).collect();
    let verdict = if outcome.broken() == 0 { "kept" } else { "broken" };
    let (seed, headline, breaches) = (outcome.seed, escape(&outcome.headline()), table(outcome.breaches()));
    let timeline = outcome.timeline.draw(&outcome.faults, &outcome.ledger);
    let tables = [outcome.checks(), Outcome::elsewhere(), outcome.faults()].map(table).concat();
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n<title>lockd under chaos, seed {seed}</title>\n\
         <style>\n{STYLE}</style>\n<h1>lockd under chaos</h1>\n<p class=\"verdict {verdict}\">{headline}.</p>\n\
         {warnings}{breaches}<h2>Timeline</h2>\n{timeline}\n{tables}</html>\n"
    )
}

fn table(Section { title, header, texts, rows }: Section) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let row = |tag: &str, cells: Vec<&str>| {
        let cell = |(column, text)| {
            format!(
                "<{tag}{}>{}</{tag}>",
                if column < texts { "" } else { " class=\"number\"" },
                escape(text)
            )
        };
        format!("<tr>{}</tr>\n", cells.into_iter().enumerate().map(cell).collect::<String>())
    };
    let body: String =
        rows.iter().map(|cells| row("td", cells.iter().map(|cell| &**cell).collect())).collect();
    format!("<h2>{title}</h2>\n<table>\n{}{body}</table>\n", row("th", header.into()))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::chaos::{
        event::Event,
        faults::{Fault, Kind},
        history::History,
    };

    #[test]
    fn a_breach_and_all_that_was_not_shown_reach_the_page_with_their_text_escaped() {
        let history = History::new(Duration::from_secs(1), None);
        history.record(Event::Crashed { node: 1, status: "<script>".into() });
        let (began, healed, what) = (Duration::ZERO, Duration::ZERO, "<script>".into());
        let faults = vec![Fault { kind: Kind::Kill, what, began, healed, settled: None, evidence: None }];
        let outcome =
            Outcome::new(7, &[Kind::Kill, Kind::Wipe], faults, history.finish().unwrap(), Vec::new());
        let page = outcome.html();
        for part in [
            "WERE BROKEN",
            "ended with &lt;script&gt;",
            "a turn: wipe",
            "effect: kill",
            "judge: L1 exclusion",
        ] {
            assert!(page.contains(part), "{part} is not in {page}");
        }
        assert!(!page.contains("<script"));
        assert_eq!(outcome.json()["violations"], 1);
    }
}
