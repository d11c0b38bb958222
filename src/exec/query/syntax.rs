//! SQL that DataFusion accepts but would answer wrongly.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::common::Column;
use datafusion::common::tree_node::Transformed;
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::{Expr, JoinConstraint, JoinType, LogicalPlan, Projection};
use datafusion::sql::sqlparser::ast::{GroupByExpr, Select, TableFactor, Visit, Visitor};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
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
        _ => None,
    });
    let ignored = || Parser::parse_sql(&GenericDialect {}, sql).ok()?.visit(&mut IgnoredClauses).break_value();
    problem.or_else(ignored).map_or(Ok(()), |problem| Err(Error::invalid(problem)))
}

/// Finds a clause that DataFusion would plan as if it were not there.
struct IgnoredClauses;

impl Visitor for IgnoredClauses {
    type Break = &'static str;

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Self::Break> {
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = &select.group_by;
        ControlFlow::Break(match select {
            Select { prewhere: Some(_), .. } => "PREWHERE is not supported; use WHERE",
            _ if !select.connect_by.is_empty() => "CONNECT BY is not supported; use WITH RECURSIVE",
            _ if !modifiers.is_empty() => {
                "a modifier after GROUP BY is not supported; use GROUP BY ROLLUP (...) or CUBE (...)"
            }
            _ => return ControlFlow::Continue(()),
        })
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<Self::Break> {
        ControlFlow::Break(match table {
            TableFactor::Table { sample: Some(_), .. } | TableFactor::Derived { sample: Some(_), .. } => {
                "SAMPLE and TABLESAMPLE are not supported; call sample() on the dataset"
            }
            TableFactor::Table { partitions, .. } if !partitions.is_empty() => "PARTITION is not supported; use WHERE",
            _ => return ControlFlow::Continue(()),
        })
    }
}

/// Whether a query selects `*` of all its tables.
fn has_bare_star(tokens: &[Token]) -> bool {
    let ends_an_item = |next: &Token| match next {
        Token::Word(word) => {
            [Keyword::FROM, Keyword::EXCEPT, Keyword::EXCLUDE, Keyword::REPLACE].contains(&word.keyword)
        }
        other => *other == Token::Comma,
    };
    tokens.windows(3).any(|three| three[0] != Token::Period && three[1] == Token::Mul && ends_an_item(&three[2]))
}

/// After an outer join with `USING`, a key is whichever side's value is there. DataFusion takes the left one, or for
/// `*` that of the table whose name sorts first.
pub(super) fn with_merged_keys(plan: LogicalPlan, sql: &str) -> Result<LogicalPlan> {
    let tokens = tokens(sql);
    let after_a_dot = tokens.windows(2).filter(|pair| pair[0] == Token::Period);
    let qualified: HashSet<_> = after_a_dot
        .map(|pair| if let Token::Word(word) = &pair[1] { word.value.clone() } else { pair[1].to_string() })
        .collect();
    let merged = plan.transform_up_with_subqueries(|node| {
        let LogicalPlan::Join(join) = &node else { return Ok(Transformed::no(node)) };
        let is_qualified = |column: &Column| qualified.contains(&column.name) || qualified.contains("*");
        let is_at_risk = |(left, right): &(Expr, Expr)| match (join.join_type, left, right) {
            (JoinType::Left, Expr::Column(left), Expr::Column(right)) => {
                right < left && (has_bare_star(&tokens) || !is_qualified(right))
            }
            (kind, ..) => matches!(kind, JoinType::Right | JoinType::Full),
        };
        if join.join_constraint != JoinConstraint::Using || !join.on.iter().any(is_at_risk) {
            return Ok(Transformed::no(node));
        }
        let output = |column: Column| {
            let written = Expr::Column(column.clone());
            match join.on.iter().find(|(left, right)| [left, right].contains(&&written)) {
                Some(_) if is_qualified(&column) => Err(Error::invalid(format!(
                    "after an outer join with USING, {:?} cannot be taken from one side; join with ON instead",
                    column.name
                ))),
                Some((left, right)) => {
                    Ok(coalesce(vec![left.clone(), right.clone()]).alias_qualified(column.relation, column.name))
                }
                None => Ok(written),
            }
        };
        let outputs = node.schema().columns().into_iter().map(output).collect::<Result<_>>()?;
        Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(outputs, node.into())?)))
    })?;
    Ok(merged.data)
}
