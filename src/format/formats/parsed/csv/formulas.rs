//! Text that a spreadsheet would run as a formula.

use std::sync::LazyLock;

use regex::bytes::Regex;

/// Whether a spreadsheet tries to run the cell, as it does for any that starts with one of these marks.
pub(super) fn may_be_formula(text: &[u8]) -> bool {
    matches!(text.first(), Some(b'\t' | b'\r')) || matches!(text.trim_ascii_start(), [b'=' | b'+' | b'-' | b'@', ..])
}

/// Whether the cell would compute or call something. A bullet, a signed number or a mention would not.
pub(super) fn is_formula(text: &[u8]) -> bool {
    static FORMULA: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let cell = r"(?:(?:\w+|'[^']*')!)?\$?[A-Z]{1,3}\$?[0-9]+";
        let value = format!(r#"(?:[0-9.]+%?|{cell}|"[^"]*"|\{{[^}}]*\}})"#);
        let (opening, operator) = (r"[-+=@\s(]*", r"[\s)]*[-+*/^&=<>]+[\s(]*");
        let call = format!(r"[A-Za-z_][\w.]*\(.*\)%*(?:{operator}.*)?\s*$");
        // Dynamic data exchange, which starts a program: `cmd|' /C calc'!A0`.
        let exchange = r"[\w.\\]+\s*\|.*!\S";
        let forms = [
            r"[\t\r\n]*=+[^=]".to_owned(),
            format!(r"\s*[-+=@]{opening}(?:(?:[\w.$:]+|{value}){operator})*(?:{call}|{exchange})"),
            format!(r"\s*[-+=]{opening}(?:{value}(?:{operator}{value})+|{cell})[\s)]*$"),
        ];
        Regex::new(&format!("(?s-u)^(?:{})", forms.join("|"))).ok()
    });
    matches!(text.trim_ascii_start(), [b'=' | b'+' | b'-' | b'@', ..])
        && FORMULA.as_ref().is_none_or(|formula| formula.is_match(text))
}

#[cfg(test)]
mod tests {
    use super::is_formula;

    #[test]
    fn formulas_are_told_from_ordinary_text() {
        let formulas = [
            "=1+1",
            "=A1",
            "\t=1",
            " =SUM(A1:A2)",
            "@SUM(1+1)*cmd|' /C calc'!A0",
            "+HYPERLINK(\"http://localhost\",\"x\")",
            "-2+3+cmd|' /C calc'!A0",
            "-2+3",
            "+A1",
            "-(1+2)*3",
        ];
        let ordinary = [
            "-",
            "--",
            "===",
            "-5",
            "+5.5%",
            "- a bullet (with a remark)",
            "-10 degrees",
            "@user hello!",
            "@bob1",
            "@ann(the cook) said so",
            "+1 agreed",
            " = A heading = ",
            "a=b",
        ];
        formulas.iter().for_each(|text| assert!(is_formula(text.as_bytes()), "{text}"));
        ordinary.iter().for_each(|text| assert!(!is_formula(text.as_bytes()), "{text}"));
    }
}
