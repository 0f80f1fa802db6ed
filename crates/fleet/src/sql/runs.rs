//! Adds up neighbouring rows before a query that only sums.
//!
//! Files are sorted by stack, so the rows that such a query reads come in long runs that differ only in their value.
//! Comparing neighbours costs far less than filtering and hashing their text.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::arrow::compute::take_arrays;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, replace_children_if_necessary,
};
use futures::StreamExt;

type Plan = Arc<dyn ExecutionPlan>;
type Expression = Arc<dyn PhysicalExpr>;

/// It must come last, since no other rule knows its step.
#[derive(Debug)]
pub struct Rule;

impl PhysicalOptimizerRule for Rule {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let rewrite = |plan: Plan| {
            let Some(column) = plan.downcast_ref().and_then(summed_column) else { return Ok(Transformed::no(plan)) };
            let input = with_runs_summed(plan.children()[0], column)?;
            replace_children_if_necessary(plan, vec![input]).map(Transformed::yes)
        };
        plan.transform_up(rewrite).data()
    }

    fn name(&self) -> &str {
        "sum_runs"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn column_of(expression: &Expression) -> Option<usize> {
    expression.downcast_ref().map(Column::index)
}

/// Whether it gives one answer for rows that differ only in `column`.
fn ignores(expression: &Expression, column: usize) -> bool {
    !is_volatile(expression) && collect_columns(expression).iter().all(|used| used.index() != column)
}

/// The one column of its input that it sums, if it does nothing else with it and has no other aggregate.
fn summed_column(aggregate: &AggregateExec) -> Option<usize> {
    let summed = aggregate.aggr_expr().iter().map(|function| {
        let [argument] = &function.expressions()[..] else { return None };
        let widened = argument.downcast_ref::<CastExpr>().filter(|cast| *cast.cast_type() == DataType::Float64);
        column_of(widened.map_or(argument, CastExpr::expr))
            .filter(|_| function.fun().name() == "sum" && !function.is_distinct())
    });
    let column = summed.reduce(|one, other| one.filter(|_| one == other))??;
    let groups = aggregate.group_expr().expr().iter().map(|(expression, _)| expression);
    let reads_rows =
        matches!(aggregate.mode(), AggregateMode::Partial | AggregateMode::Single | AggregateMode::SinglePartitioned);
    (reads_rows && groups.chain(aggregate.filter_expr().iter().flatten()).all(|it| ignores(it, column)))
        .then_some(column)
}

/// Which column of a step's input becomes `column`, if the step passes it through and does not look at it.
fn origin(plan: &Plan, column: usize) -> Option<usize> {
    if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        let origin = filter.projection().as_ref().map_or(column, |kept| kept[column]);
        let is_alone =
            filter.projection().as_ref().is_none_or(|kept| kept.iter().filter(|&&it| it == origin).count() == 1);
        (is_alone && plan.fetch().is_none() && ignores(filter.predicate(), origin)).then_some(origin)
    } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let origin = column_of(&projection.expr()[column].expr)?;
        let mut others = projection.expr().iter().enumerate().filter(|&(index, _)| index != column);
        others.all(|(_, other)| ignores(&other.expr, origin)).then_some(origin)
    } else {
        plan.downcast_ref::<RepartitionExec>().map(|_| column)
    }
}

/// After every step too, because runs grow as columns are dropped.
fn with_runs_summed(plan: &Plan, column: usize) -> Result<Plan> {
    let input = match origin(plan, column) {
        Some(origin) => {
            replace_children_if_necessary(plan.clone(), vec![with_runs_summed(plan.children()[0], origin)?])?
        }
        None => plan.clone(),
    };
    Ok(Arc::new(SumRuns { input, column }))
}

#[derive(Debug)]
struct SumRuns {
    input: Plan,
    column: usize,
}

impl DisplayAs for SumRuns {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "SumRuns: {}", self.schema().field(self.column).name())
    }
}

impl ExecutionPlan for SumRuns {
    fn name(&self) -> &str {
        "SumRuns"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Expression) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { input: children.swap_remove(0), column: self.column }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let column = self.column;
        let batches =
            self.input.execute(partition, context)?.map(move |batch| batch.map(|it| summed(&it, column).unwrap_or(it)));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

/// Marks each row after the first that may differ from the one before.
fn mark_changes(column: &ArrayRef, changes: &mut [bool]) -> Option<()> {
    if let Some(text) = column.as_string_view_opt().filter(|text| text.null_count() == 0) {
        // Equal views are equal texts. Parquet's dictionaries make it true the other way, too.
        changes.iter_mut().zip(text.views().windows(2)).for_each(|(changed, pair)| *changed |= pair[0] != pair[1]);
    } else {
        let differs = distinct(&column.slice(0, changes.len()), &column.slice(1, changes.len())).ok()?;
        differs.values().set_indices().for_each(|row| changes[row] = true);
    }
    Some(())
}

/// Gives nothing if it cannot be done or would not pay.
fn summed(batch: &RecordBatch, column: usize) -> Option<RecordBatch> {
    let values = batch.column(column).as_primitive_opt::<Int64Type>().filter(|it| it.null_count() == 0)?.values();
    let mut changes = vec![false; values.len().checked_sub(1)?];
    for (_, other) in batch.columns().iter().enumerate().filter(|&(index, _)| index != column) {
        mark_changes(other, &mut changes)?;
        if changes.iter().map(|&changed| u32::from(changed)).sum::<u32>() as usize > values.len() / 2 {
            return None;
        }
    }
    let (mut starts, mut sums, mut sum) = (vec![0], Vec::new(), values[0]);
    for (row, (&changed, &value)) in changes.iter().zip(&values[1..]).enumerate() {
        if changed {
            starts.push(row as u32 + 1);
            sums.push(std::mem::take(&mut sum));
        }
        sum = sum.checked_add(value)?;
    }
    sums.push(sum);
    let mut columns = take_arrays(batch.columns(), &UInt32Array::from(starts), None).ok()?;
    columns[column] = Arc::new(Int64Array::from(sums));
    RecordBatch::try_new(batch.schema(), columns).ok()
}
