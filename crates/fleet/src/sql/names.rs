//! Names each computed column of a query by its text.
//!
//! DataFusion 55 refuses `SELECT f, sum(x) / 2 … ORDER BY 2` unless the column has a name. Its own names, such as
//! `sum(samples.x) / Int64(2)`, also make poor headings.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{Expr, Ident, Select, SelectItem, VisitMut, VisitorMut};

pub fn name_columns(statement: &mut Statement) {
    match statement {
        Statement::Statement(query) => _ = query.visit(&mut Namer),
        Statement::Explain(explained) => name_columns(&mut explained.statement),
        _ => {}
    }
}

struct Namer;

impl VisitorMut for Namer {
    type Break = Infallible;

    // On the way down, so that no name contains the names that inner queries get.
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
}
