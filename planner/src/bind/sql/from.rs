//! Builds the joins of a `FROM` clause from its parts, once those are bound.

use sqlparser::ast::{self, JoinConstraint, JoinOperator, ObjectName, TableAlias};
use tenon_model::{AsOf, Comparison, Direction, Expr, Failure, How, Result, Side, Sides, Test, counted, quoted};

use super::operators::{coalesce, compare};
use super::parse::{refuse, unsupported};
use super::scope::{ScopeColumn, find_column};
use super::tables::sole_identifier;
use crate::bind::as_of::time_axis;
use crate::bind::catalog::Catalog;
use crate::join_keys::Equality;
use crate::logical::{AsOfCondition, Join, LogicalPlan};
use crate::lower::project::is_plain;
use crate::statistics::Statistics;

/// A table, a subquery or a join.
pub struct Relation {
    pub plan: LogicalPlan,
    pub columns: Vec<ScopeColumn>,
}

impl Relation {
    pub fn new(plan: LogicalPlan, columns: impl IntoIterator<Item = (String, Expr)>) -> Self {
        let column = |(name, expr)| ScopeColumn { table: None, name, expr, is_merged: false };
        Relation { plan, columns: columns.into_iter().map(column).collect() }
    }

    pub fn named(mut self, table: &str) -> Self {
        self.columns.retain(|column| !column.is_merged);
        self.columns.iter_mut().for_each(|column| column.table = Some(table.to_owned()));
        self
    }

    pub fn aliased(self, alias: Option<&TableAlias>) -> Result<Self> {
        let Some(alias) = alias else { return Ok(self) };
        let mut named = self.named(&alias.name.value);
        if alias.columns.len() > named.columns.len() {
            let columns = counted(named.columns.len() as u64, "column");
            return Err(Failure::usage(format!("{} has only {columns} to name", alias.name)));
        }
        named.columns.iter_mut().zip(&alias.columns).for_each(|(column, own)| column.name = own.name.value.clone());
        Ok(named)
    }

    /// Makes its computed columns those of a table, so that they are null where an outer join finds no row of it.
    fn shield(&mut self, catalog: &Catalog) {
        let (table, mut computed) = (catalog.new_table(), Vec::new());
        for column in self.columns.iter_mut().filter(|column| !is_plain(&column.expr, true)) {
            let shielded = catalog.derived_column(table, computed.len(), &column.name, &column.expr);
            computed.push(std::mem::replace(&mut column.expr, shielded));
        }
        if !computed.is_empty() {
            self.plan = LogicalPlan::Union { table, branches: vec![(std::mem::take(&mut self.plan), computed)] };
        }
    }
}

/// A join as it is written.
pub struct WrittenJoin<'w> {
    kind: How,
    /// It keeps the columns of the right side, as `RIGHT SEMI JOIN` does.
    is_mirrored: bool,
    is_as_of: bool,
    constraint: &'w JoinConstraint,
    match_condition: Option<&'w ast::Expr>,
}

/// A join that lacks only its `ON` clause.
pub struct OpenJoin {
    join: Join,
    is_as_of: bool,
    /// Those of both sides, as `ON` sees them, and those that the join gives.
    pub all_columns: Vec<ScopeColumn>,
    columns: Vec<ScopeColumn>,
}

impl<'w> WrittenJoin<'w> {
    pub const COMMA: WrittenJoin<'static> = WrittenJoin {
        kind: How::Inner,
        is_mirrored: false,
        is_as_of: false,
        constraint: &JoinConstraint::None,
        match_condition: None,
    };

    pub fn new(written: &'w ast::Join) -> Result<Self> {
        use JoinOperator::*;
        let (kind, constraint) = match &written.join_operator {
            Join(own) | Inner(own) | CrossJoin(own) => (How::Inner, own),
            Left(own) | LeftOuter(own) | AsOf { constraint: own, .. } => (How::Left, own),
            Right(own) | RightOuter(own) => (How::Right, own),
            FullOuter(own) => (How::Full, own),
            Semi(own) | LeftSemi(own) | RightSemi(own) => (How::Semi, own),
            Anti(own) | LeftAnti(own) | RightAnti(own) => (How::Anti, own),
            _ => return Err(unsupported(quoted(written.to_string().trim()))),
        };
        if *constraint == JoinConstraint::None && !matches!(written.join_operator, CrossJoin(_) | AsOf { .. }) {
            return Err(Failure::usage("a JOIN needs ON or USING; write CROSS JOIN for every pair of rows"));
        }
        let match_condition =
            if let AsOf { match_condition, .. } = &written.join_operator { Some(match_condition) } else { None };
        let is_mirrored = matches!(written.join_operator, RightSemi(_) | RightAnti(_));
        Ok(WrittenJoin {
            kind,
            is_mirrored,
            is_as_of: written.global || match_condition.is_some(),
            constraint,
            match_condition,
        })
    }

    pub fn conditions(&self) -> impl Iterator<Item = &'w ast::Expr> {
        let on = if let JoinConstraint::On(condition) = self.constraint { Some(condition) } else { None };
        on.into_iter().chain(self.match_condition)
    }

    pub fn open(&self, left: Relation, right: Relation, catalog: &Catalog) -> Result<OpenJoin> {
        let mut sides = if self.is_mirrored { Sides { left: right, right: left } } else { Sides { left, right } };
        for side in
            Side::BOTH.into_iter().filter(|side| self.kind.writes_pairs() && self.kind.keeps_unmatched(side.other()))
        {
            sides[side].shield(catalog);
        }
        let (names, mut conditions) = (self.shared_names(&sides)?, Vec::new());
        for (index, name) in names.iter().enumerate() {
            // In an as-of join, the last of the columns is the time.
            let comparison = if self.is_as_of && self.match_condition.is_none() && index + 1 == names.len() {
                Comparison::GreaterOrEqual
            } else {
                Comparison::Equal
            };
            conditions.push(self.merge(&mut sides, name, comparison)?);
        }
        let Sides { left, right } = sides;
        let all_columns = [&left.columns[..], &right.columns].concat();
        let columns = if self.kind.writes_pairs() { all_columns.clone() } else { left.columns };
        Ok(OpenJoin {
            join: Join::new(self.kind, left.plan, right.plan, conditions),
            is_as_of: self.is_as_of,
            all_columns,
            columns,
        })
    }

    fn shared_names(&self, sides: &Sides<Relation>) -> Result<Vec<String>> {
        let name_of = |name: &ObjectName| {
            sole_identifier(name).map(|name| name.value.clone()).ok_or_else(|| unsupported(format!("USING ({name})")))
        };
        let is_shared = |column: &&ScopeColumn| {
            !column.is_merged && !matches!(find_column(&sides.right.columns, None, &column.name), Ok(None))
        };
        match self.constraint {
            JoinConstraint::Using(names) => names.iter().map(name_of).collect(),
            JoinConstraint::UsingAlias(..) => Err(unsupported("USING … AS")),
            JoinConstraint::Natural => {
                match Vec::from_iter(sides.left.columns.iter().filter(is_shared).map(|own| own.name.clone())) {
                    none if none.is_empty() => {
                        Err(Failure::usage("the tables of a NATURAL JOIN have no column in common"))
                    }
                    names => Ok(names),
                }
            }
            JoinConstraint::On(_) | JoinConstraint::None => Ok(Vec::new()),
        }
    }

    /// Puts one column in the place of the two with this name, and returns the condition that compares them.
    fn merge(&self, sides: &mut Sides<Relation>, name: &str, comparison: Comparison) -> Result<Expr> {
        let places = Sides::try_from_fn(|side| {
            find_column(&sides[side].columns, None, name)?
                .ok_or_else(|| Failure::usage(format!("USING: the {side} side has no column {}", quoted(name))))
        })?;
        let Sides { left, right } = Sides::from_fn(|side| sides[side].columns[places[side]].clone());
        let expr = match self.kind {
            How::Right => right.expr.clone(),
            How::Full => coalesce(vec![left.expr.clone(), right.expr.clone()])?,
            _ => left.expr.clone(),
        };
        Side::BOTH.into_iter().for_each(|side| sides[side].columns[places[side]].is_merged = true);
        sides.left.columns.insert(places.left, ScopeColumn { table: None, name: left.name, expr, is_merged: false });
        compare(left.expr, comparison, right.expr)
    }
}

impl OpenJoin {
    pub fn close(self, conditions: Vec<Expr>, statistics: &dyn Statistics) -> Result<Relation> {
        let OpenJoin { mut join, is_as_of, columns, .. } = self;
        join.conditions.extend(conditions.into_iter().flat_map(|condition| condition.split(&Test::And)));
        if is_as_of {
            join.as_of = Some(take_as_of(&mut join, statistics)?);
        }
        Ok(Relation { plan: join.into(), columns })
    }
}

/// Takes the one condition that is no equality.
fn take_as_of(join: &mut Join, statistics: &dyn Statistics) -> Result<AsOfCondition> {
    let tables = join.tables();
    let others = Vec::from_iter(join.conditions.extract_if(.., |condition| Equality::of(condition, &tables).is_none()));
    let misshapen = || unsupported("an ASOF JOIN on anything but equalities and one >= or <= between its sides");
    let (one, comparison, other, _) =
        others.first().and_then(Expr::as_comparison).filter(|_| others.len() == 1).ok_or_else(misshapen)?;
    let (left, comparison, right) =
        if tables.left.give(one) { (one, comparison, other) } else { (other, comparison.mirrored(), one) };
    let direction = match comparison {
        _ if !tables.left.give(left)
            || !tables.right.give(right)
            || left.columns().is_empty()
            || right.columns().is_empty() =>
        {
            return Err(misshapen());
        }
        Comparison::GreaterOrEqual => Direction::Backward,
        Comparison::LessOrEqual => Direction::Forward,
        _ => return Err(misshapen()),
    };
    refuse([(!matches!(join.kind, How::Inner | How::Left), "an ASOF JOIN that is neither inner nor left")])?;
    let (times, search) =
        (Sides { left: left.clone(), right: right.clone() }, AsOf { direction, tolerance: u128::MAX });
    Ok(AsOfCondition { axis: time_axis(&join.inputs, &times, search, statistics)?, times, search })
}
