//! `labels['version']`. The column is JSON text, which Parquet keeps once for each distinct set, where a map would be
//! spelt out on every row.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, ScalarValue, exec_err};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawFieldAccessExpr};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, GetFieldAccess, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, lit,
};
use rustc_hash::FxHashMap;

/// `label(labels, 'version')`
pub fn function() -> Arc<ScalarUDF> {
    Arc::new(Label(Signature::string(2, Volatility::Immutable)).into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Label(Signature);

impl ScalarUDFImpl for Label {
    fn name(&self) -> &str {
        "label"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [labels, ColumnarValue::Scalar(name)] = &call.args[..] else {
            return exec_err!("a label's name must be a constant, as in labels['version']");
        };
        let name = name.try_as_str().flatten();
        let labels = cast(&labels.to_array(call.number_rows)?, &DataType::Utf8View)?;
        let look_up = |json: &str| serde_json::from_str::<BTreeMap<String, String>>(json).ok()?.remove(name?);
        let (labels, mut known) = (labels.as_string_view(), FxHashMap::default());
        // Equal views are equal texts, and far shorter.
        for (row, view) in labels.views().iter().enumerate().filter(|&(row, _)| labels.is_valid(row)) {
            known.entry(*view).or_insert_with(|| look_up(labels.value(row)));
        }
        let value = |(row, view)| known.get(view).filter(|_| labels.is_valid(row))?.as_deref();
        Ok(ColumnarValue::Array(Arc::new(labels.views().iter().enumerate().map(value).collect::<StringArray>())))
    }
}

/// Plans `labels['version']`.
#[derive(Debug)]
pub struct Subscript;

fn is_text(expression: &Expr, schema: &DFSchema) -> bool {
    matches!(expression.get_type(schema), Ok(DataType::Utf8 | DataType::Utf8View))
}

impl ExprPlanner for Subscript {
    fn plan_field_access(
        &self,
        raw: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        Ok(match &raw.field_access {
            GetFieldAccess::NamedStructField { name: name @ ScalarValue::Utf8(_) } if is_text(&raw.expr, schema) => {
                let name = lit(name.clone());
                PlannerResult::Planned(function().call(vec![raw.expr, name]))
            }
            _ => PlannerResult::Original(raw),
        })
    }
}
