//! Works out, backwards from the output, what every record must carry.
//!
//! A recipe lists the atoms of one output row, or of one field of a record. A step that must make it asks
//! its inputs for as few fields as it can, each a run of neighbouring atoms. Those are in turn the recipes
//! of the step before, or the segments of a scan.

use std::collections::HashMap;
use std::sync::Arc;

use tenon_model::{
    Derivation, Distribution, Form, Part, Pattern, Reduction, Result, Role, Scan, Segment, Side, Sides, Slot, Sort,
    StageSink, StageSource, Template,
};

use super::graph_builder::GraphBuilder;
use super::syntax::Ordering;
use super::tables::Term;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Atom {
    Literal(Vec<u8>),
    /// A part of a row of this table.
    Of(usize, Part),
    /// Which sides a row was made from.
    Indicator(Form),
}

pub type Recipe = Vec<Atom>;

impl Atom {
    pub fn derived(term: &Term, into: Derivation) -> Atom {
        Atom::Of(term.column.table, Part::Derived { column: term.column.index, rules: term.rules.clone(), into })
    }

    pub fn ordered(term: &Term, ordering: &Ordering) -> Atom {
        Atom::derived(term, Derivation::Order { descending: ordering.descending })
    }
}

/// What a step makes: one recipe for a row, or one for each field of a record.
#[derive(Clone)]
pub struct Product {
    pub output: Option<Role>,
    pub recipes: Vec<Recipe>,
    pub nullable_key: bool,
}

impl Product {
    pub fn row(role: Role, recipe: Recipe) -> Product {
        Product { output: Some(role), recipes: vec![recipe], nullable_key: false }
    }

    /// Records for [`sort_by_order`].
    pub fn to_sort(order: Recipe, row: Recipe) -> Product {
        Product { output: Some(SORT_INPUT), recipes: vec![Vec::new(), order, row], nullable_key: false }
    }
}

/// How the records of [`Product::to_sort`] are read, and then sorted and written.
pub fn sort_by_order(builder: &mut GraphBuilder) {
    let row = Pattern { prefix: Vec::new(), slots: vec![Slot { side: Side::Left, field: 2, suffix: Vec::new() }] };
    let template = Template { output: Some(Role::Rows), patterns: vec![row], nullable_key: false };
    let inputs = builder.close([StageSource::Intermediate { number: 99, fields: 3 }.into()], StageSink::Shuffle(None));
    let distribution = Distribution::ByRange { sample: None };
    let sort = Arc::new(Sort {
        distribution,
        fields: 3,
        reduction: Reduction::Limit(None),
        results: Scan::default(),
        template,
    });
    builder.close([StageSource::Sort { sort, inputs }.into()], StageSink::Write(Role::Rows));
}

pub const SORT_INPUT: Role = Role::Intermediate(99);

/// The fields that a step asks of one input.
#[derive(Default)]
pub struct Needs {
    pub recipes: Vec<Recipe>,
    fields: HashMap<Recipe, usize>,
    /// The input is delimited text, whose cells can be copied only where they are neighbours.
    copies_spans: bool,
}

impl Needs {
    pub fn new(copies_spans: bool) -> Self {
        Needs { copies_spans, ..Needs::default() }
    }

    pub fn field(&mut self, recipe: Recipe) -> usize {
        *self.fields.entry(recipe.clone()).or_insert_with(|| {
            self.recipes.push(recipe);
            self.recipes.len()
        })
    }

    pub fn segments(&self) -> Vec<Segment> {
        self.recipes.iter().map(|recipe| segment(recipe)).collect()
    }

    fn can_follow(&self, last: &Atom, next: &Atom) -> bool {
        match (last, next) {
            (Atom::Of(_, Part::Cell { column: last, .. }), Atom::Of(_, Part::Cell { column, form: Form::Text(_) })) => {
                !self.copies_spans || *column == last + 1
            }
            (Atom::Of(_, Part::Cell { form: Form::Text(_), .. }), _)
            | (_, Atom::Of(_, Part::Cell { form: Form::Text(_), .. })) => !self.copies_spans,
            _ => true,
        }
    }
}

/// A recipe whose atoms all come from one table, as a scan's segment.
pub fn segment(recipe: &[Atom]) -> Segment {
    let part = |atom: &Atom| match atom {
        Atom::Of(_, part) => part.clone(),
        Atom::Literal(bytes) => Part::Literal(bytes.clone()),
        Atom::Indicator(_) => unreachable!("the last link resolves the indicator"),
    };
    recipe.iter().map(part).collect()
}

/// Where a step gets an atom.
pub enum Origin {
    Fixed(Vec<u8>),
    Input(Side, Atom),
    /// From an input, but as a field of its own, so that its neighbours keep the fields that other rows use.
    Apart(Side, Atom),
}

pub fn template<E>(
    product: &Product,
    needs: &mut Sides<Needs>,
    origin: impl Fn(&Atom) -> Result<Origin, E>,
) -> Result<Template, E> {
    let patterns =
        product.recipes.iter().map(|recipe| Ok(pattern(recipe.iter().map(&origin).collect::<Result<_, E>>()?, needs)));
    Ok(Template {
        output: product.output,
        patterns: patterns.collect::<Result<_, E>>()?,
        nullable_key: product.nullable_key,
    })
}

/// A template over a single input.
pub fn template_of_left(product: &Product, left: &mut Needs) -> Template {
    let mut needs = Sides { left: std::mem::take(left), right: Needs::default() };
    let Ok(made) = template(product, &mut needs, |atom| {
        Ok::<_, std::convert::Infallible>(if let Atom::Literal(bytes) = atom {
            Origin::Fixed(bytes.clone())
        } else {
            Origin::Input(Side::Left, atom.clone())
        })
    });
    *left = needs.left;
    made
}

fn pattern(origins: Vec<Origin>, needs: &mut Sides<Needs>) -> Pattern {
    struct Run {
        side: Side,
        atoms: Recipe,
        open: bool,
        after: Vec<u8>,
    }

    let (mut prefix, mut runs) = (Vec::new(), Vec::<Run>::new());
    for origin in origins {
        match (origin, runs.last_mut()) {
            (Origin::Fixed(bytes), last) => last.map_or(&mut prefix, |run| &mut run.after).extend(bytes),
            (Origin::Input(side, atom), Some(run))
                if run.open && run.side == side && needs[side].can_follow(&run.atoms[run.atoms.len() - 1], &atom) =>
            {
                run.atoms.extend((!run.after.is_empty()).then(|| Atom::Literal(std::mem::take(&mut run.after))));
                run.atoms.push(atom);
            }
            (Origin::Input(side, atom), _) => runs.push(Run { side, atoms: vec![atom], open: true, after: Vec::new() }),
            (Origin::Apart(side, atom), _) => {
                runs.push(Run { side, atoms: vec![atom], open: false, after: Vec::new() })
            }
        }
    }
    let slots =
        runs.into_iter().map(|run| Slot { side: run.side, field: needs[run.side].field(run.atoms), suffix: run.after });
    Pattern { prefix, slots: slots.collect() }
}
