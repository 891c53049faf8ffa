import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import tables
from scipy.special import expit
from scipy.stats import binomtest
from sklearn.calibration import calibration_curve
from sources import stream_of

import fastdisc as fd

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "age": RNG.uniform(20, 70, 800),
        "town": RNG.choice(["a", "b", "$c^$", "d"], 800, p=[0.4, 0.3, 0.2, 0.1]),
        "dose": np.where(RNG.random(800) < 0.1, np.nan, RNG.normal(size=800)),
    }
)
LABELS = (RNG.random(800) < expit(np.sin(FRAME.age / 8) + (FRAME.town == "b"))) * 1
X, Y = tables.ordinary(500, 4, 2)


def fitted(basis="spline(age, 5) + .", y=LABELS, **options):
    return fd.LogisticRegression(basis=basis, **options).fit(FRAME, y)


def ticks(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def dots(ax, series=0):
    """The points of one series, and the ends of their bars."""
    line, _, bars = ax.containers[series]
    return line.get_xydata(), np.array(bars[0].get_segments()) if bars else None


@pytest.mark.parametrize("basis", ["spline(age, 5) + .", "age + log(age) + .", "."])
def test_a_curve_is_the_terms_part_of_the_score(basis):
    model, (_, given) = fitted(basis), plt.subplots()
    ax = fd.plot.effects(model, "age", FRAME, LABELS, ax=given)
    assert ax is given
    grid, curve = ax.lines[1].get_data()
    assert (grid[0], grid[-1]) == (FRAME.age.min(), FRAME.age.max())
    explained = model.explain(pd.DataFrame({"age": grid, "town": "a", "dose": 0.0}))
    np.testing.assert_allclose(curve, explained.values[:, explained.names.index("age")], atol=1e-9)


def test_a_number_that_is_also_a_category_is_drawn_at_its_values_from_a_stream():
    frame = FRAME.assign(age=FRAME.age // 10)
    model = fd.LogisticRegression(basis="age + C(age)").fit(frame, LABELS)
    stream = fd.Stream(lambda: [(frame[:300], LABELS[:300]), (frame[300:], LABELS[300:])])
    grid, points = fd.plot.effects(model, "age", stream).lines[1].get_data()
    assert grid.tolist() == [2, 3, 4, 5, 6]
    np.testing.assert_allclose(points, model.explain(frame[:5].assign(age=grid)).values[:, 0])


def test_a_lines_band_is_its_slopes_interval_and_missing_cells_have_a_point():
    model = fitted()
    table = model.summary(FRAME, LABELS, level=0.9)
    ax = fd.plot.effects(model, "dose", FRAME, summary=table)
    band, row = ax.collections[0].get_paths()[0].vertices, table.to_frame().loc["dose"]
    ends = band[band[:, 0] == FRAME.dose.max(), 1]
    reach = FRAME.dose.max() - FRAME.dose.mean()
    assert np.ptp(ends) == pytest.approx(reach * (row.high - row.low), rel=0.02)
    assert [text.get_text() for text in ax.texts] == ["missing"]
    assert "90% posterior intervals" in ax.get_ylabel()


@pytest.mark.filterwarnings("ignore:.*separable")
def test_levels_are_measured_from_the_reference_and_a_separated_one_has_no_point():
    y = LABELS * (FRAME.town != "d")
    model = fitted(y=y, C=np.inf)
    ax, table = fd.plot.effects(model, "town", FRAME, y), model.summary(FRAME, y).to_frame()
    assert sorted(ticks(ax)) == [r"\$c^\$ (reference)", "a", "b", "d (no finite estimate)"]
    points, bars = ax.containers[0][0].get_xdata(), ax.containers[0][2][0].get_segments()
    assert (ticks(ax)[0], np.isnan(points[-1])) == ("b", True)
    np.testing.assert_allclose(bars[0][:, 0], table.loc["town=b", ["low", "high"]].astype(float))
    ax.figure.canvas.draw()


def test_penalised_levels_are_measured_from_their_mean():
    ax = fd.plot.effects(fitted(), "town", FRAME, LABELS)
    points, bars = dots(ax)
    shares = FRAME.town.value_counts(normalize=True)[[t.replace("\\", "") for t in ticks(ax)]]
    assert shares.to_numpy() @ points[:, 0] == pytest.approx(0, abs=1e-12)
    assert np.ptp(bars[:, :, 0], axis=1).max() < 1  # each level's own interval is over 2 wide
    assert sorted(ticks(fd.plot.effects(fitted(), "town", top=2))) == ["a", "b"]


def test_every_kind_of_term_is_drawn_for_three_classes_and_without_intervals():
    frame = FRAME.assign(
        day=pd.date_range("2020-01-01", periods=800), vector=list(RNG.normal(size=(800, 3)))
    )
    y, basis = LABELS + (np.arange(800) % 3 == 0), "spline(age) + bins(dose, 3) + age:town + ."
    model, svc = fd.LogisticRegression(basis=basis), fd.LinearSVC(basis=basis).fit(frame, y)
    table = model.fit(frame, y).summary(frame, y)
    for term in table.terms.names:
        for ax, classes in [
            (fd.plot.effects(model, term, summary=table), ["1", "2"]),
            (fd.plot.effects(svc, term), ["0", "1", "2"]),
        ]:
            assert [text.get_text() for text in ax.get_legend().get_texts()] == classes
        plt.close("all")


def test_coefficients_are_those_furthest_from_zero():
    model = fd.LogisticRegression().fit(X, Y)
    coef, ax = model.coef_[0], fd.plot.coefficients(model, top=2)
    largest = sorted(np.argsort(-abs(coef))[:2], key=lambda j: -coef[j])
    assert ticks(ax) == [f"x{j}" for j in largest]
    np.testing.assert_array_equal(dots(ax)[0][:, 0], coef[largest])
    table = model.summary(X, Y)
    for ax in (fd.plot.coefficients(table), fd.plot.coefficients(model, X, Y)):
        expected = table.to_frame().loc[ticks(ax), ["low", "high"]]
        np.testing.assert_allclose(dots(ax)[1][:, :, 0], expected)


def test_calibration_agrees_with_scikit_learn_and_scipy():
    model = fd.LogisticRegression().fit(X, Y)
    points, bars = dots(fd.plot.calibration(model, X, Y, bins=5))
    expected = calibration_curve(Y, model.predict_proba(X)[:, 1], n_bins=5, strategy="quantile")
    np.testing.assert_allclose(points.T[::-1], expected)
    wilson = binomtest(round(100 * points[2, 1]), 100).proportion_ci(method="wilson")
    np.testing.assert_allclose(bars[2, :, 1], wilson)
    np.testing.assert_allclose(dots(fd.plot.calibration(model, stream_of(X, Y), bins=5))[0], points)
    counts = np.arange(500) % 3
    weighted = fd.plot.calibration(model, X, Y, counts)
    repeated = fd.plot.calibration(model, X.repeat(counts, 0), Y.repeat(counts))
    np.testing.assert_allclose(dots(weighted)[0], dots(repeated)[0])


def test_calibration_of_many_classes_is_that_of_the_likeliest():
    X, y = tables.ordinary(500, 4, 8)
    model = fd.LogisticRegression().fit(X, y)
    ((point,), _) = dots(fd.plot.calibration(model, X, y, bins=1))
    np.testing.assert_allclose(
        point, [model.predict_proba(X).max(axis=1).mean(), model.score(X, y)]
    )


def test_a_path_shows_the_folds_mean_in_order_of_C():
    model = fd.LogisticRegressionCV(Cs=[1, 1e-4, 1e4, 0.01], cv=3).fit(X, Y)
    ax, order, column = fd.plot.path(model, top=1), [1, 3, 0, 2], abs(model.coef_).argmax()
    assert ax.get_legend().get_texts()[0].get_text() == f"x{column}"
    expected = model.coefs_paths_[:, 0, order, 0, column].mean(axis=0)
    np.testing.assert_allclose(ax.lines[-2].get_data(), [model.Cs_[order], expected])
    scores = fd.plot.path(model, show="score").lines[0].get_ydata()
    np.testing.assert_allclose(scores, model.scores_[:, 0, order].mean(axis=0))


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda m: fd.plot.effects(m, "twon"), "Did you mean 'town'"),
        (lambda m: fd.plot.effects(m, "dose"), "needs X"),
        (
            lambda m: fd.plot.effects(m, "age", summary=m.summary(FRAME, LABELS, terms="dose")),
            "no row",
        ),
        (lambda m: fd.plot.coefficients(m, FRAME), "need y too"),
        (lambda m: fd.plot.coefficients(fd.LinearSVC().fit(X, Y), X, Y), "does not have"),
        (lambda m: fd.plot.calibration(m, FRAME, LABELS + 1), r"y holds \[2\]"),
        (lambda m: fd.plot.calibration(m, FRAME), "needs the true labels"),
        (lambda m: fd.plot.calibration(fd.LinearSVC().fit(X, Y), X, Y), "needs probabilities"),
        (lambda m: fd.plot.path(m), "LogisticRegressionCV"),
    ],
)
def test_mistakes_are_named(draw, message):
    with pytest.raises(ValueError, match=message):
        draw(fitted())
