import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.datasets import load_iris, make_blobs
from sources import stream_of

import fastdisc as fd

X, Y = make_blobs(90, centers=[[0, 0], [6, 0], [3, 5]], random_state=0)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def covers(collection, point):
    return any(path.contains_point(point) for path in collection.get_paths())


def test_each_region_covers_its_class():
    _, given = plt.subplots()
    ax = fd.plot.decision_regions(fd.LogisticRegression().fit(X, Y), X, Y, ax=given)
    assert ax is given
    assert legend(ax) == ["0", "1", "2"]
    centres = [X[label == Y].mean(axis=0) for label in range(3)]
    inside = [[covers(region, centre) for centre in centres] for region in ax.collections[:3]]
    np.testing.assert_array_equal(inside, np.eye(3))


def test_rejected_areas_are_hatched():
    model = fd.OneVsRestClassifier(fd.LogisticRegression(), rule="unique", reject_label=-1)
    ax = fd.plot.decision_regions(model.fit(X, Y), X)
    assert legend(ax)[-1] == "rejected"
    assert all(ax.collections[-1].hatches)
    assert not covers(ax.collections[-1], (0, 0))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_names_and_labels_stay_text(frame):
    rows = frame({"from $1 to $2": X[:, 0], "$^$": X[:, 1]})
    labels = np.array(["_low", "$5_$", "high"])[Y]
    ax = fd.plot.decision_regions(fd.LogisticRegression().fit(rows, labels), rows, labels)
    ax.figure.canvas.draw()
    assert legend(ax) == [r"\$5_\$", "_low", "high"]
    assert ax.get_xlabel() == r"from \$1 to \$2"


def test_convergence_draws_the_distance_above_the_best():
    model = fd.LogisticRegression().fit(X, Y)
    (line,) = fd.plot.convergence({"ours": model}, minimum=1.0).lines
    np.testing.assert_allclose(line.get_ydata(), [step["objective"] - 1 for step in model.history_])
    np.testing.assert_allclose(line.get_xdata(), [step["passes"] for step in model.history_])


def test_convergence_of_the_perceptron_counts_mistakes():
    model = fd.Perceptron().fit(X, Y == 0)
    (line,) = fd.plot.convergence(model, x="steps").lines
    assert line.get_ydata().tolist() == [step["mistakes"] for step in model.history_]
    with pytest.raises(ValueError, match="different figures"):
        fd.plot.convergence({"a": model, "b": fd.LogisticRegression().fit(X, Y)})


@pytest.mark.parametrize("data", [(X, Y), (stream_of(X, Y),)], ids=["in memory", "side by side"])
def test_convergence_of_a_cross_validation_has_a_falling_line_for_each_fit(data):
    model = fd.LogisticRegressionCV(Cs=[0.1, 10], cv=3, refit=False).fit(*data)
    ax = fd.plot.convergence({"cv": model, "one": fd.LogisticRegression().fit(X, Y)})
    assert (len(ax.lines), legend(ax)) == (7, ["cv", "one"])
    assert len({line.get_color() for line in ax.lines}) == 2
    for line in ax.lines:
        assert (np.diff(line.get_ydata()[:-1]) < 0).all()
        assert np.isnan(line.get_ydata()[-1])  # at its own minimum


def test_every_perceptron_step_is_in_view_on_rows_far_from_the_origin():
    rows, labels = load_iris(return_X_y=True)
    ax = fd.plot.perceptron_steps(rows[:100, :2], labels[:100])
    assert legend(ax)[2:] == [f"after update {number}" for number in range(1, 11)]
    ax = fd.plot.perceptron_steps(rows[:100, :2], labels[:100], step=3)
    assert legend(ax)[2:] == ["before", "after", "mistake"]


def test_a_perceptron_step_marks_the_row_that_was_wrong():
    rows, labels = [[1, 1], [2, 2], [3, -1], [-2, 1]], [1, 1, 0, 1]
    ax = fd.plot.perceptron_steps(rows, labels, step=2)
    assert legend(ax) == ["0", "1", "before", "after", "mistake"]
    assert ax.collections[-1].get_offsets().tolist() == [[3, -1]]
    assert "after update 2" in legend(fd.plot.perceptron_steps(rows, labels))
    with pytest.raises(ValueError, match="no update 99"):
        fd.plot.perceptron_steps(rows, labels, step=99)


def test_descent_zigzags_where_conjugate_gradient_takes_two_steps():
    A, b = np.array([[3.0, 2], [2, 6]]), np.array([2.0, -8])
    steepest, conjugate = (line.get_xydata() for line in fd.plot.descent_paths(A, b).lines[:2])
    assert len(conjugate) == 3
    np.testing.assert_allclose(conjugate[-1], [2, -2])
    moves = np.diff(steepest[:6], axis=0)
    np.testing.assert_allclose((moves[1:] * moves[:-1]).sum(axis=1), 0, atol=1e-12)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: fd.plot.decision_regions(None, np.ones((4, 3))), "two columns"),
        (lambda: fd.plot.perceptron_steps(X, Y), "two classes"),
        (lambda: fd.plot.convergence(fd.LogisticRegression()), "history_"),
        (lambda: fd.plot.descent_paths([[1, 2], [2, 1]], [1, 1]), "positive definite"),
    ],
)
def test_what_cannot_be_drawn(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
    assert not plt.get_fignums()
