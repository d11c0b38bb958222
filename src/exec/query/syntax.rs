//! SQL that DataFusion accepts but would answer wrongly.

use std::collections::HashSet;

use datafusion::common::Column;
use datafusion::common::tree_node::Transformed;
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::{Expr, JoinConstraint, JoinType, LogicalPlan, Projection};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

use crate::base::error::{Error, Result};

fn tokens(sql: &str) -> Vec<Token> {
    let all = Tokenizer::new(&GenericDialect {}, sql).tokenize().unwrap_or_default();
    all.into_iter().filter(|token| !matches!(token, Token::Whitespace(_))).collect()
}

pub(super) fn check(sql: &str) -> Result<()> {
    let keywords: Vec<_> = tokens(sql)
        .iter()
        .map(|token| if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword })
        .collect();
    let problem = keywords.windows(2).find_map(|pair| match pair {
        [Keyword::EXCEPT | Keyword::INTERSECT, Keyword::ALL] => {
            Some("EXCEPT ALL and INTERSECT ALL are not supported; leave out ALL, or join on row_number()")
        }
        [Keyword::TABLESAMPLE, _] => Some("TABLESAMPLE is not supported; call sample() on the dataset"),
        _ => None,
    });
    problem.map_or(Ok(()), |problem| Err(Error::invalid(problem)))
}

/// After a right or full join with `USING`, a key is whichever side's value is there. DataFusion takes the left one.
pub(super) fn with_merged_keys(plan: LogicalPlan, sql: &str) -> Result<LogicalPlan> {
    let tokens = tokens(sql);
    let after_a_dot = tokens.windows(2).filter(|pair| pair[0] == Token::Period);
    let qualified: HashSet<_> = after_a_dot
        .map(|pair| if let Token::Word(word) = &pair[1] { word.value.clone() } else { pair[1].to_string() })
        .collect();
    let merged = plan.transform_up_with_subqueries(|node| {
        let LogicalPlan::Join(join) = &node else { return Ok(Transformed::no(node)) };
        if join.join_constraint != JoinConstraint::Using || !matches!(join.join_type, JoinType::Right | JoinType::Full)
        {
            return Ok(Transformed::no(node));
        }
        let output = |column: Column| {
            let own = Expr::Column(column.clone());
            match join.on.iter().find(|(left, right)| [left, right].contains(&&own)) {
                Some(_) if qualified.contains(&column.name) || qualified.contains("*") => Err(Error::invalid(format!(
                    "after a right or full join with USING, {:?} cannot be taken from one side; join with ON instead",
                    column.name
                ))),
                Some((left, right)) => {
                    Ok(coalesce(vec![left.clone(), right.clone()]).alias_qualified(column.relation, column.name))
                }
                None => Ok(own),
            }
        };
        let outputs = node.schema().columns().into_iter().map(output).collect::<Result<_>>()?;
        Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(outputs, node.into())?)))
    })?;
    Ok(merged.data)
}
