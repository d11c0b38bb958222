//! The limits of an expression's depth and size, and what keeps the work within them off the end of the stack.
//!
//! DataFusion clones, prints, hashes, evaluates and drops expressions by recursion. So an expression is measured
//! without recursion before anything else is done with it, and long chains of `AND` and `OR` are made shallow.

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, binary_expr};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

use super::opaque::opaque;
use crate::base::error::{Error, Result};

/// How deeply the operations of an expression may nest. A long chain of `AND` or `OR` counts as a few levels.
// Evaluating this many levels fits the 2 MiB stack of a thread, and the time to plan grows with the cube of the depth.
pub const MAX_DEPTH: usize = 400;

/// How many operations and columns an expression may have, counting a part again for each use.
// An expression that doubles at each step passes this within 18 steps, before it takes much time or memory.
pub const MAX_OPERATIONS: usize = 200_000;

/// The memory of an expression's literals. A list of two million numbers fits.
const MAX_LITERAL_BYTES: usize = 256 << 20;

/// How many nested operations may each double DataFusion's work on what they hold. See [`Nesting::enter`].
const MAX_DOUBLINGS: usize = 16;

/// A chain of `AND` or `OR` with up to this many terms stays as it was written. It leaves half the depth to its terms.
pub(super) const MAX_CHAIN: usize = MAX_DEPTH / 2;

/// The words and operators of one SQL text. The parser nests once for each operator of a chain, without a limit.
const MAX_SQL_TOKENS: usize = 1_000_000;

/// The joins and set operations of one query. Each adds a level to its plan.
const MAX_SQL_JOINS: usize = 1000;

/// Subqueries within subqueries, other than those that follow `FROM` or `JOIN`. Each doubles DataFusion's planning time.
const MAX_SUBQUERY_DEPTH: usize = 12;

/// The stack that planning takes for a level of an expression. A level may expand to four, and DataFusion's frames
/// reach 30 kB each in a debug build.
const STACK_PER_LEVEL: usize = 128 << 10;

/// The stack that dropping a syntax tree takes for one operator of a chain.
const STACK_PER_TOKEN: usize = 512;

/// What an operation is, as far as the cost of planning goes.
#[derive(Clone, Copy)]
pub(super) enum Operation {
    Case,
    /// The simplifier spells it with two copies of an operand, as it does `coalesce` and `BETWEEN`.
    Copying,
    Function,
    Other,
}

/// Where in an expression an operation lies.
#[derive(Clone, Copy, Default)]
pub(super) struct Nesting {
    depth: usize,
    doublings: usize,
    /// Whether a `CASE` lies above, with no function between.
    is_in_case: bool,
}

impl Nesting {
    /// The nesting of the operands of `operation`. Fails if that passes a limit.
    ///
    /// DataFusion types a function's argument once, but the branches of a `CASE` within it twice. So its work doubles
    /// wherever the two alternate.
    pub(super) fn enter(self, operation: Operation) -> Result<Self> {
        let (doubles, is_in_case) = match operation {
            Operation::Case => (!self.is_in_case, true),
            Operation::Copying => (true, false),
            Operation::Function => (false, false),
            Operation::Other => (false, self.is_in_case),
        };
        let inner = Self { depth: self.depth + 1, doublings: self.doublings + usize::from(doubles), is_in_case };
        check_size(inner.depth, 0)?;
        if inner.doublings > MAX_DOUBLINGS {
            return Err(Error::invalid(format!(
                "choices such as when, CASE and coalesce may lie {MAX_DOUBLINGS} levels deep within functions; \
                 give one of them all the alternatives, or store a part in a column with map() first"
            )));
        }
        Ok(inner)
    }
}

/// Fails if an expression of this depth, or with so many operations, passes the limits.
pub fn check_size(depth: usize, operations: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        return Err(Error::invalid(format!(
            "an expression may be at most {MAX_DEPTH} operations deep; split it among several map() calls"
        )));
    }
    if operations > MAX_OPERATIONS {
        return Err(Error::invalid(format!(
            "an expression may have at most {MAX_OPERATIONS} operations, counting a part again for each use; \
             store such a part in a column with map() first"
        )));
    }
    Ok(())
}

/// The size of an expression that is within the limits.
#[derive(Clone, Copy, Default)]
pub(crate) struct Size {
    pub(crate) depth: usize,
    pub(crate) operations: usize,
    literal_bytes: usize,
}

fn operation_of(expr: &Expr) -> Operation {
    match expr {
        Expr::Case(_) => Operation::Case,
        Expr::Between(_) => Operation::Copying,
        Expr::ScalarFunction(call) if ["coalesce", "nvl", "nullif"].contains(&call.name()) => Operation::Copying,
        Expr::ScalarFunction(_) => Operation::Function,
        _ => Operation::Other,
    }
}

/// The memory that a copy of a literal takes. Copies of a list share its items.
fn literal_bytes(value: &ScalarValue) -> usize {
    size_of::<Expr>() + if value.data_type().is_nested() { 0 } else { value.size() - size_of::<ScalarValue>() }
}

fn for_each_operand<'a>(expr: &'a Expr, mut visit: impl FnMut(&'a Expr)) {
    // The visitor cannot fail.
    let _ = expr.apply_children(|operand| {
        visit(operand);
        Ok(TreeNodeRecursion::Continue)
    });
}

/// The size of `expr`. Fails if it passes a limit.
pub(crate) fn measure(expr: &Expr) -> Result<Size> {
    let mut size = Size::default();
    let mut pending = vec![(expr, Nesting::default())];
    while let Some((node, nesting)) = pending.pop() {
        let inner = nesting.enter(operation_of(node))?;
        size.depth = size.depth.max(inner.depth);
        match node {
            Expr::Literal(value, _) => size.literal_bytes += literal_bytes(value),
            _ => size.operations += 1,
        }
        for_each_operand(node, |operand| pending.push((operand, inner)));
    }
    check_size(size.depth, size.operations)?;
    if size.literal_bytes > MAX_LITERAL_BYTES {
        return Err(Error::invalid(format!(
            "the literals of an expression may take {} MiB, counting one again for each use; \
             make a dataset of many values, and join with it",
            MAX_LITERAL_BYTES >> 20
        )));
    }
    Ok(size)
}

/// The depth of `expr`. Unlike [`measure`], this takes a bound expression, which coercion may have made deeper.
pub(crate) fn depth_of(expr: &Expr) -> usize {
    let mut deepest = 0;
    let mut pending = vec![(expr, 1)];
    while let Some((node, depth)) = pending.pop() {
        deepest = deepest.max(depth);
        for_each_operand(node, |operand| pending.push((operand, depth + 1)));
    }
    deepest
}

/// `expr` with its long chains balanced, or an error if it still passes a limit. It takes an expression of any depth.
pub(crate) fn admit(expr: Expr) -> Result<Expr> {
    let expr = if depth_of(&expr) > MAX_CHAIN { with_stack(MAX_DEPTH, || balance(expr, 0))? } else { expr };
    match measure(&expr) {
        Ok(_) => Ok(expr),
        Err(error) => {
            drop_iteratively(expr);
            Err(error)
        }
    }
}

/// A copy of `expr` without its aliases. Fails if it passes a limit.
pub fn without_aliases(expr: &Expr) -> Result<Expr> {
    Ok(with_stack(measure(expr)?.depth, || expr.clone().unalias_nested().data))
}

fn drop_iteratively(expr: Expr) {
    let mut pending = vec![expr];
    while let Some(node) = pending.pop() {
        // The visitor cannot fail.
        let _ = node.map_children(|operand| {
            pending.push(operand);
            Ok(Transformed::yes(Expr::default()))
        });
    }
}

/// `terms` joined in their order: from left to right if they are few, and else as a balanced tree.
pub(super) fn chain<T>(mut terms: Vec<T>, join: impl Fn(T, T) -> T) -> Option<T> {
    if terms.len() <= MAX_CHAIN {
        return terms.into_iter().reduce(join);
    }
    while terms.len() > 1 {
        let mut rest = terms.into_iter();
        terms = Vec::new();
        while let Some(left) = rest.next() {
            terms.push(match rest.next() {
                Some(right) => join(left, right),
                None => left,
            });
        }
    }
    terms.pop()
}

/// The operands of `expr`, if its operator is `operator`.
fn operands(expr: &Expr, operator: Operator) -> Option<(&Expr, &Expr)> {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if *op == operator => Some((left, right)),
        _ => None,
    }
}

/// Balances the long chains of `AND` and `OR`, down to the depth at which `expr` would be refused anyway.
///
/// The terms keep their order. No term guards a later one in either shape, as DataFusion may evaluate the right side
/// of these operators on every row.
fn balance(mut expr: Expr, depth: usize) -> DataFusionResult<Expr> {
    if depth > MAX_DEPTH {
        return Ok(expr);
    }
    if let Expr::BinaryExpr(BinaryExpr { op: operator @ (Operator::And | Operator::Or), .. }) = expr
        && std::iter::successors(Some(&expr), |link| Some(operands(link, operator)?.0)).nth(MAX_CHAIN).is_some()
    {
        let mut terms = Vec::new();
        loop {
            match expr {
                Expr::BinaryExpr(BinaryExpr { left, op, right }) if op == operator => {
                    terms.push(*right);
                    expr = *left;
                }
                first => break terms.push(first),
            }
        }
        terms.reverse();
        expr = chain(terms, |left, right| binary_expr(left, operator, right)).unwrap_or_default();
    }
    Ok(expr.map_children(|operand| balance(operand, depth + 1).map(Transformed::yes))?.data)
}

/// How many conditions `expr` combines with `AND`, `OR` and `NOT`.
fn conditions_in(expr: &Expr) -> usize {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And | Operator::Or, right }) => {
            conditions_in(left) + conditions_in(right)
        }
        Expr::Not(operand) => conditions_in(operand),
        _ => 1,
    }
}

/// Hides groups of many conditions from optimiser rules, which take a filter apart and join it again as one deep chain.
pub(super) fn group_long_chains(expr: Expr) -> DataFusionResult<Transformed<Expr>> {
    let expr = if depth_of(&expr) > MAX_CHAIN { balance(expr, 0)? } else { expr };
    expr.transform_up(|node| match conditions_in(&node) > MAX_CHAIN {
        true => Ok(Transformed::yes(opaque(node, []))),
        false => Ok(Transformed::no(node)),
    })
}

/// Runs `work`, which recurses over an expression of this depth, on a new stack if the thread's own may be too small.
pub(crate) fn with_stack<T>(depth: usize, work: impl FnOnce() -> T) -> T {
    let bytes = (depth + 1) * STACK_PER_LEVEL;
    stacker::maybe_grow(bytes, bytes, work)
}

fn check_subqueries(tokens: &[Token]) -> Result<()> {
    use Keyword::{FROM, JOIN, SELECT, VALUES, WITH};
    let keyword = |at: usize| if let Some(Token::Word(word)) = tokens.get(at) { Some(word.keyword) } else { None };
    // The depth within each bracket that is open.
    let mut depths = Vec::new();
    for (at, token) in tokens.iter().enumerate() {
        if *token == Token::RParen {
            depths.pop();
        } else if *token == Token::LParen {
            let is_query = matches!(keyword(at + 1), Some(SELECT | WITH | FROM | VALUES));
            let is_table = matches!(at.checked_sub(1).and_then(keyword), Some(FROM | JOIN));
            let depth = depths.last().unwrap_or(&0) + usize::from(is_query && !is_table);
            if depth > MAX_SUBQUERY_DEPTH {
                return Err(Error::invalid(format!(
                    "subqueries nest deeper than the limit of {MAX_SUBQUERY_DEPTH} levels; run the inner ones first, \
                     and pass their result as a table"
                )));
            }
            depths.push(depth);
        }
    }
    Ok(())
}

/// Runs `work`, which parses and plans `sql`, on a stack that is large enough. Fails if the text passes a limit.
pub(crate) fn with_stack_for_sql<T>(sql: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut tokens = 0;
    let mut joins = 0;
    // What does not tokenise is left for the parser to report.
    let mut all = Tokenizer::new(&GenericDialect {}, sql).tokenize().unwrap_or_default();
    all.retain(|token| !matches!(token, Token::Whitespace(_)));
    check_subqueries(&all)?;
    for token in all {
        use Keyword::{EXCEPT, INTERSECT, JOIN, UNION};
        match token {
            Token::Comma | Token::Number(..) | Token::SingleQuotedString(_) => {}
            Token::Word(word) if matches!(word.keyword, JOIN | UNION | EXCEPT | INTERSECT) => joins += 1,
            _ => tokens += 1,
        }
    }
    if tokens > MAX_SQL_TOKENS {
        return Err(Error::invalid(format!("SQL may have at most {MAX_SQL_TOKENS} words and operators; split it up")));
    }
    if joins > MAX_SQL_JOINS {
        return Err(Error::invalid(format!(
            "a query may have at most {MAX_SQL_JOINS} joins and unions; use concat, or split it up"
        )));
    }
    with_stack(tokens.min(MAX_DEPTH) + joins + tokens * STACK_PER_TOKEN / STACK_PER_LEVEL, work)
}

#[cfg(test)]
mod tests {
    use datafusion::functions::expr_fn::{abs, coalesce};
    use datafusion::logical_expr::utils::split_binary;
    use datafusion::prelude::{ident, lit, when};

    use super::*;

    fn nested(levels: usize, wrap: impl Fn(Expr) -> Expr) -> Expr {
        (0..levels).fold(ident("x"), |inner, _| wrap(inner))
    }

    fn refusal(expr: Expr) -> String {
        admit(expr).err().map(|error| error.to_string()).unwrap_or_default()
    }

    #[test]
    fn a_long_chain_becomes_shallow_and_keeps_its_order() {
        let terms: Vec<_> = (0..10_000).map(|value| ident("x").eq(lit(value))).collect();
        let balanced = admit(terms.iter().cloned().reduce(Expr::or).unwrap()).unwrap();
        assert_eq!(depth_of(&balanced), 16);
        assert!(split_binary(&balanced, Operator::Or).into_iter().eq(&terms));
    }

    #[test]
    fn a_short_chain_stays_as_it_was_written() {
        let written = || nested(MAX_CHAIN - 1, |left| left.and(ident("y").is_null()));
        assert_eq!(depth_of(&admit(written()).unwrap()), depth_of(&written()));
    }

    #[test]
    fn too_deep_an_expression_is_refused_and_dropped() {
        assert_eq!(refusal(nested(MAX_DEPTH - 1, |inner| inner + lit(1))), "");
        assert!(refusal(nested(MAX_DEPTH, |inner| inner + lit(1))).contains("deep"));
        assert!(refusal(nested(100_000, |inner| inner + lit(1))).contains("deep"));
    }

    #[test]
    fn what_doubles_at_each_level_is_refused() {
        assert!(refusal(nested(17, |inner| inner.clone() + inner)).contains("each use"));
        assert!(refusal(nested(17, |inner| coalesce(vec![inner, lit(0)]))).contains("choices"));
        let choice = |inner| when(ident("p"), inner).end().unwrap();
        assert!(refusal(nested(17, |inner| abs(choice(inner)))).contains("choices"));
        assert_eq!(refusal(nested(100, choice)), "");
    }

    #[test]
    fn an_optimiser_sees_few_conditions() {
        let terms = (0..10_000).map(|value| ident("x").not_eq(lit(value))).collect();
        let grouped = group_long_chains(chain(terms, Expr::and).unwrap()).unwrap().data;
        assert!(conditions_in(&grouped) <= MAX_CHAIN);
    }
}
