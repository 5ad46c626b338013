//! Chooses the code for each aggregate of a plan.

use tenon_model::Aggregate;

use super::accumulator::{Accumulator, FinalAccumulator, accumulator};
use super::count::Count;
use super::extreme::{Extreme, Pick};
use super::float_sum::FloatSum;
use super::holistic::{Collect, CountDistinct};
use super::median::Median;
use super::moments::Moments;
use super::sum::{Carried, ExactSum};
use crate::context::TaskContext;

/// `None` for a holistic aggregate, which has no partial state.
pub fn mergeable_accumulator(aggregate: &Aggregate) -> Option<Box<dyn Accumulator + '_>> {
    Some(match aggregate {
        &Aggregate::Count { field } => accumulator(Count { field }),
        &Aggregate::ExactSum { column, ref data_type, ref result } => {
            accumulator(ExactSum { column, data_type: data_type.as_ref(), result, carried: Carried::default() })
        }
        &Aggregate::FloatSum { column, is_mean } => accumulator(FloatSum { column, is_mean }),
        &Aggregate::Extreme { column, is_max, ref data_type } => accumulator(Extreme { column, is_max, data_type }),
        &Aggregate::Pick { rank_field, value_field, is_max, ref data_type } => {
            accumulator(Pick { rank_field, value_field, is_max, data_type, heap_bytes: 0 })
        }
        &Aggregate::Moments { columns, statistic } => accumulator(Moments { columns, statistic }),
        Aggregate::CountDistinct { .. } | Aggregate::Collect { .. } | Aggregate::Median { .. } => return None,
    })
}

/// `context` has the memory that this one aggregate may take.
pub fn final_accumulator<'a>(aggregate: &'a Aggregate, context: TaskContext<'a>) -> Box<dyn FinalAccumulator + 'a> {
    match (mergeable_accumulator(aggregate), aggregate) {
        (Some(accumulator), _) => accumulator,
        (None, Aggregate::CountDistinct { .. }) => Box::new(CountDistinct::new(context)),
        (None, Aggregate::Median { .. }) => Box::new(Median::new(context)),
        (None, _) => Box::new(Collect::default()),
    }
}
