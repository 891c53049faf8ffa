"""Every threshold that picks a route, with its reason. See docs/how-it-works/solver.md.

A name in brackets is the case in benchmarks/test_routes.py that times a fit with and without that
route. A route must gain 1.5 times there, unless an argument selects it or accuracy needs it.
"""

# --- Rows

#: [merged-rows] A table's repeated rows are merged if at most this share are distinct.
MERGE_MOST_DISTINCT = 0.6

#: [rotated-columns] For accuracy: columns are rotated if one differs from a mix of the others by
#: less than this share of its size. Only so many of the largest are looked at.
ROTATION_BELOW, ROTATION_MOST_COLUMNS = 3e-5, 1000
#: A fit looks for them at each nearly singular Hessian, and with none after this many passes. It
#: begins again at most this often.
ROTATION_AFTER_PASSES, MOST_ROTATIONS = 16, 3

# --- Starts

#: [normal-equations] They are for accuracy: they give the shortest solution on collinear columns.
#: They may cost this many passes, or any time that nobody would wait for.
NORMAL_EQUATIONS_MOST_PASSES, UNNOTICED_COST = 32, 2e8

#: [support-vectors] A mean row's squared length over the penalty. Below this, CG in the scores
#: is sooner than factoring the support vectors' products.
SUPPORT_LEAST_STIFFNESS = 20
#: Those products and their factor then take 256 MB. Dense rows are copied, if they are no larger.
SUPPORT_MOST_ROWS = 4000
#: Up to this many dense rows a column, almost any labels are separable (Cover, 1965).
SUPPORT_ROWS_PER_DENSE_COLUMN = 2

#: [span] The rows' products then take 128 MB. With fewer columns, the span is hardly smaller.
SPAN_MOST_ROWS, SPAN_LEAST_COLUMNS, SPAN_COLUMNS_PER_ROW = 4000, 200, 2
#: Without the span, a fit takes about this many passes, times the root of its condition number.
PASSES_IF_EASY = 12

#: [score-space] A row's curvature over the penalty's. Below this, plain steps end before the copy
#: by column has paid off, unless several outputs and this many columns a row make each step dear.
SCORES_LEAST_STIFFNESS, SCORES_LEAST_STIFFNESS_IF_DEAR, SCORES_COLUMNS_PER_ROW = 1.5, 0.1, 3
#: The method cannot scale columns, so the largest one's squares may be this many median ones.
SCORES_MOST_IMBALANCE = 1e7
#: It leaves the rest to the descent once it has cost this many Hessians, and this many passes.
SCORES_MOST_HESSIANS, SCORES_LEAST_PASSES = 5, 200

#: [newton] The dearest pass, in nanoseconds: where a sample's start is a rival, as it is for two
#: classes outside a table, and elsewhere, where the kept scores then take up to about 50 MB.
NEWTON_MOST_PASS_COST = 1.1e6, 6e6
#: Each step's Hessian may cost so many nanoseconds, and so many passes more.
NEWTON_MOST_HESSIAN_COST = 8e5, 1.5
#: From a good point the descent needs only a few passes, so it yields only to the shortest steps.
NEWTON_MOST_COST_IF_WARM = 1.5e5
#: Rows that cannot be read where they lie are copied, if they hold no more values than this.
NEWTON_MOST_VALUES_COPIED = 1 << 20

#: [newton-on-levels] A table's Hessian is not stored if it would have this many entries a value.
LEVELS_LEAST_ENTRIES_PER_VALUE = 0.75
#: Its factor must hold every unpenalised column.
LEVELS_MOST_EXEMPT = 200

#: [sample] On fewer values than this, a pass costs less than setting up a sample.
SAMPLE_LEAST_OPERATIONS = 1 << 20
#: The usual share of the rows, and the most: a larger sample would save too little of a pass.
SAMPLE_SHARE, SAMPLE_LARGEST_SHARE = 1 / 16, 1 / 4
#: Sample rows for each parameter: for any start, a good start, a Hessian worth handing on, and one
#: that serves to the end of the fit.
ROWS_FOR_A_START, ROWS_FOR_A_GOOD_START, ROWS_FOR_A_HESSIAN, ROWS_TO_LAST = 8, 16, 30, 150
#: If even the largest sample has under this many, it aims only at a good start.
ROWS_WORTH_GROWING_FOR = 40
#: The sample's Hessian comes from all its rows if that costs at most this many of its passes.
SAMPLE_HESSIAN_MOST_PASSES = 32
#: The first pass after a sample goes in parts. On fewer values, their calls cost what it saves.
MOVING_PASS_LEAST_OPERATIONS = 1 << 22

#: [float32] Beyond this many times its spread, a column's mean takes too many of float32's digits.
SINGLE_MOST_OFF_CENTRE = 300

# --- Step rules

#: [auto-newton-cg] On a diagonal, L-BFGS gives way when this many steps gain less than this factor.
CRAWL_STEPS, CRAWL_GAIN = 10, 20

#: [l1-matrix] Working weights whose Hessian is held whole; factoring more outlasts the sweeps.
L1_LARGEST_MATRIX = 2000
#: [l1-columns] Dense rows are copied by column only up to this many values, or 200 MB, and for
#: one output: with several, a pass serves them all at once and is the quicker.
L1_MOST_DENSE_VALUES_COPIED = 1 << 24
#: [l1-continuation] If more weights than this would enter at once, most would only leave again, so
#: the fit begins under a stronger penalty.
L1_CROWD = 500

# --- Preconditioners

#: A step is slow, and asks for a better preconditioner, unless it cuts the estimated gap by this
#: factor. A sample is solved only loosely, so less will do there.
PACE, SAMPLE_PACE = 20, 4
#: Where a solve is itself iterative, a step is dear and rough, so less pace will do. Such a P is
#: renewed unasked once the objective has fallen by this share, as soon as a step gains less.
ITERATIVE_PACE, LEAP = 2, 0.01
#: The first build may cost this many passes, or this much on small data.
FIRST_BUDGET_IN_PASSES, LEAST_BUDGET = 7, 2e6
#: A diagonal would take hundreds of passes on a table's levels, so a Hessian may cost this many.
MOST_PASSES_IF_COLLINEAR = 500
#: A later one may add this share of the fit so far, within this share of the steps that it saves.
SHARE_OF_SPENT, SHARE_OF_SAVED = 0.8, 0.7
#: A preconditioner is used for at least this share of its own cost before it is replaced.
LEAST_USE = 0.4
#: Renewing a diagonal or blocks gains little, so it waits for this many diagonals, or passes.
LEAST_LIFE = 8
#: A whole Hessian that costs more than this many passes is not counted on.
REMOTE_PASSES = 300

#: [sampled-hessian, per-class] The fewest and the most terms to draw for each parameter. The
#: blocks' error lies mostly in what they leave out, so a large sample is wasted on them.
HESSIAN_TERMS, PER_CLASS_TERMS = (15, 10_000), (4, 8)
#: Each drawn term takes about 30 bytes.
MOST_TERMS = 1 << 22

#: [sampled-classes] A product with that sample may cost this share of a pass. What counts as many
#: classes is in `_objectives/many_classes.py`, as it picks the pass too.
SAMPLED_CLASSES_MOST_PASSES = 0.5

#: [sparse-hessian] The parameters of its factored block, for the root of each stored value; and
#: the fewest and the most.
HEAVY_PER_ROOT_VALUE, HEAVY_PARAMETERS = 0.3, (300, 2000)
#: Its size is limited by memory. Outside a table it is limited by the rows' size too: the words of
#: a text meet so many others that a product with the Hessian would cost many passes.
SPARSE_SHARE_OF_MEMORY, SPARSE_MOST_ENTRIES_PER_VALUE = 1 / 3, 2

#: [root-hessian] For accuracy: no row is squared once a singular Hessian's ridge may hide this
#: many times the gain that it shows.
ROOTS_HIDDEN_GAIN = 100

#: [row-space] The rows' products and their factor then take 1 GB.
ROW_SPACE_MOST_ROWS = 8000

#: [drift-bound] Beyond this many columns, the bound's one pass costs more than those it spares.
DRIFT_BOUND_MOST_COLUMNS = 500
