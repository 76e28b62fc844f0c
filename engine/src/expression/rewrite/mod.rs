//! Replaces the parts of an expression in which DataFusion would change a value without a word.

mod coerced;
mod operands;
mod written;

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

pub use self::operands::Role;
use super::exact_cast::Loss;
use super::functions::JobFiles;

pub struct Rewriter {
    pub inputs: Arc<DFSchema>,
    pub context: SimplifyContext,
    pub loss: Loss,
    /// Whether `text = number` is an error, which is how a parameter beside text comes to be text.
    pub keeps_text_from_numbers: bool,
    /// Unset where no file may be read.
    pub files: Option<JobFiles>,
}

impl Rewriter {
    /// An expression with its types settled, ready for physical planning.
    pub fn rewrite(&self, expression: Expr) -> Result<Expr> {
        let simplifier = ExprSimplifier::new(self.context.clone());
        let written = expression.transform_up(|node| self.written(node).map(Transformed::yes)).data()?;
        let coerced = simplifier.coerce(written, &self.inputs)?;
        let exact = coerced.transform_down(|node| self.coerced(node).map(Transformed::yes)).data()?;
        exact.transform_up(|node| self.fold(node, &simplifier).map(Transformed::yes)).data()
    }

    /// Works out constants, and expands the functions that exist only as other expressions. The simplifier's
    /// algebra is left out: it takes `a IN (1, 2) AND a NOT IN (1, NULL)` for `a = 2`.
    fn fold(&self, node: Expr, simplifier: &ExprSimplifier) -> Result<Expr> {
        match node {
            Expr::Literal(..) => Ok(node),
            _ if is_constant(&node)? => simplifier.simplify(node),
            Expr::ScalarFunction(ScalarFunction { func, args }) => Ok(match func.simplify(args, &self.context)? {
                ExprSimplifyResult::Simplified(other) => other,
                ExprSimplifyResult::Original(args) => func.call(args),
            }),
            other => Ok(other),
        }
    }

    /// `Null` for what has no type yet, which planning goes on to report. A dictionary has its values' type.
    fn type_of(&self, node: &Expr) -> DataType {
        match node.get_type(self.inputs.as_ref()).unwrap_or(DataType::Null) {
            DataType::Dictionary(_, values) => *values,
            plain => plain,
        }
    }
}

fn is_constant(expression: &Expr) -> Result<bool> {
    let reads_rows = |node: &Expr| {
        Ok(matches!(
            node,
            Expr::Column(_)
                | Expr::OuterReferenceColumn(..)
                | Expr::AggregateFunction(_)
                | Expr::WindowFunction(_)
                | Expr::ScalarSubquery(_)
                | Expr::InSubquery(_)
                | Expr::SetComparison(_)
                | Expr::Exists(_)
        ))
    };
    Ok(!expression.exists(reads_rows)? && !expression.is_volatile())
}
