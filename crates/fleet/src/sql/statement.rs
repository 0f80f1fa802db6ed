//! Reads a query, and mends the three things in it that DataFusion would refuse or get wrong.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::common::{Result, plan_err};
use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast::{
    CastKind, DataType, ExactNumberInfo, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Select,
    SelectItem, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

/// If sums `may_overflow`, they are made in floating point: DataFusion's integers would wrap around.
pub fn parse(query: &str, may_overflow: bool) -> Result<Statement> {
    let tokens = Tokenizer::new(&GenericDialect, query).tokenize_with_location().map_err(ParserError::from)?;
    let mut statements = DFParserBuilder::new(with_subscripts(tokens)).build()?.parse_statements()?;
    let Some(mut statement) = statements.pop_front().filter(|_| statements.is_empty()) else {
        return plan_err!("write one SELECT");
    };
    mend(&mut statement, may_overflow);
    Ok(statement)
}

/// `labels->>'zone'` becomes `labels['zone']`. As an operator, it would take `'zone' = 'eu'` for its right side.
fn with_subscripts(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut rewritten: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    for token in tokens.into_iter().filter(|it| !matches!(it.token, Token::Whitespace(_))) {
        let is_name = matches!(token.token, Token::SingleQuotedString(_));
        let arrow = rewritten.last_mut().filter(|last| is_name && last.token == Token::LongArrow);
        let bracket = arrow.map(|arrow| arrow.token = Token::LBracket).map(|()| TokenWithSpan::wrap(Token::RBracket));
        rewritten.extend([token].into_iter().chain(bracket));
    }
    rewritten
}

fn mend(statement: &mut Statement, may_overflow: bool) {
    match statement {
        Statement::Statement(query) => _ = query.visit(&mut Mender { may_overflow }),
        Statement::Explain(explained) => mend(&mut explained.statement, may_overflow),
        _ => {}
    }
}

struct Mender {
    may_overflow: bool,
}

impl VisitorMut for Mender {
    type Break = Infallible;

    /// Names each computed column by its text. DataFusion 55 refuses `SELECT f, sum(x) / 2 … ORDER BY 2` unless the
    /// column has a name, and its own, `sum(samples.x) / Int64(2)`, makes a poor heading.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        for item in &mut select.projection {
            match item {
                SelectItem::UnnamedExpr(Expr::Identifier(_) | Expr::CompoundIdentifier(_)) => {}
                SelectItem::UnnamedExpr(expr) => {
                    *item = SelectItem::ExprWithAlias {
                        alias: Ident::with_quote('"', expr.to_string()),
                        expr: expr.clone(),
                    };
                }
                _ => {}
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        if self.may_overflow
            && let Expr::Function(function) = expr
            && function.name.to_string().eq_ignore_ascii_case("sum")
            && let FunctionArguments::List(list) = &mut function.args
            && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(summed))] = &mut list.args[..]
        {
            let (expr, data_type) = (Box::new(summed.clone()), DataType::Double(ExactNumberInfo::None));
            *summed = Expr::Cast { kind: CastKind::Cast, expr, data_type, array: false, format: None };
        }
        ControlFlow::Continue(())
    }
}
