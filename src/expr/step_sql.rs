//! The steps of chains as SQL functions, such as `audio_mel`. Nested calls become one chain.

use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::operators::{Options, is_space, list_items, text_of};
use crate::base::error::Result;
use crate::ops::chain::Setting;
use crate::ops::families::{continues, parameters_of, with_step};

/// `None` for null.
fn setting(written: &[Token]) -> Option<Setting> {
    if let Some(items) = list_items(written) {
        return items.iter().map(|item| setting(item)).collect();
    }
    let marks: Vec<_> = written.iter().filter(|token| !is_space(token)).cloned().collect();
    let number = text_of(&marks).parse::<f64>();
    Some(match (&marks[..], number) {
        ([Token::Word(word)], _) if word.keyword == Keyword::NULL => return None,
        ([Token::Word(word)], _) if matches!(word.keyword, Keyword::TRUE | Keyword::FALSE) => {
            (word.keyword == Keyword::TRUE).into()
        }
        ([Token::SingleQuotedString(word)], _) => word.replace("''", "'").as_str().into(),
        ([.., Token::Number(..)], Ok(number)) => number.into(),
        _ => datafusion::prelude::ident(text_of(written)).into(),
    })
}

/// `None` unless `function` is a step. `built` gives the call that some text was rewritten from.
pub(super) fn step(
    function: &str,
    written: Vec<Vec<Token>>,
    built: &dyn Fn(&str) -> Option<Expr>,
) -> Option<Result<Expr>> {
    let (family, name) = function.split_once('_')?;
    let parameters = parameters_of(family, name)?;
    Some(Options::new(function, &parameters, written).and_then(|options| {
        let stated = |name: &&str| Some((name.to_string(), setting(options.written(name)?)?));
        let settings: Vec<_> = parameters[1..].iter().filter_map(stated).collect();
        // A start takes what comes before it as a column.
        let earlier = options.written(parameters[0]).filter(|_| parameters[0] == family);
        let earlier = earlier.and_then(|written| built(text_of(written).trim()));
        let earlier = earlier.filter(|call| continues(family, call));
        with_step(family, earlier.map_or_else(|| options.column(parameters[0]), Ok)?, name, &settings)
    }))
}
