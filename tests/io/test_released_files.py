"""Never regenerate these fixtures: they stand for the files that users hold."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastdisc as fd

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_a_file_of_format_1_still_loads():
    model = fd.load(FIXTURES / "format-1.model")
    rows = pd.DataFrame([[2, 0, -1], [0, 1.5, 0], [-1, 0.5, 2]], columns=["height", "girth", "age"])
    recorded = [
        [0.9849007849287429, 0.005240002232679388, 0.009859212838577767],
        [0.2580445618905696, 0.5691490908671814, 0.17280634724224894],
        [0.023239669835205357, 0.21120905147600216, 0.7655512786887925],
    ]
    np.testing.assert_allclose(model.predict_proba(rows), recorded, rtol=1e-12)
    assert model.predict(rows).tolist() == ["ash", "birch", "cedar"]
    assert model.feature_names_in_.tolist() == ["height", "girth", "age"]
    assert (model.C, model.class_weight) == (np.inf, {"ash": 2.0})
    assert model.random_state.rand() == 0.22733907982646517
    assert model.objective_ == model.history_[-1]["objective"] == 84.09031863138482
    assert model.n_iter_.tolist() == [len(model.history_)] == [5]
    assert model.converged_ is True
    assert model.metadata_.pop("scale").tolist() == [0.5, 2.0]
    assert model.metadata_ == {"note": "generated data", "shape": (90, 3)}


@pytest.mark.parametrize(
    ("name", "saved", "resumed"),
    [
        (
            "perceptron",
            [-20.363136345792444, -19.317596605187347, -39.00719886414356],
            [-19.94110386836466, -20.185889921028103, -37.84022222831789],
        ),
        (
            "sgd",
            [1.9658320196354593, -0.6689277746720723, -1.296904244963387],
            [1.9487442850968213, -0.7665555785862255, -1.1821887065105958],
        ),
        (
            "sgd-invscaling",
            [-0.6815693029032301, -0.44025770588582547, -0.85000355054681],
            [-0.6896008489907868, -0.45633554576107477, -0.8648627141392778],
        ),
    ],
)
def test_online_files_of_format_1_still_load_and_resume(name, saved, resumed):
    model = fd.load(FIXTURES / f"format-1-{name}.model")
    rows = np.array([[6, 0, -1], [4.5, 15, 0], [4, 5, 2]])
    np.testing.assert_allclose(model.decision_function(rows)[0], saved, rtol=1e-12)
    model.partial_fit(rows, [2, 0, 1])
    np.testing.assert_allclose(model.decision_function(rows)[0], resumed, rtol=1e-10)
    assert model.t_ == 64


def test_a_ranker_file_of_format_1_still_loads():
    model = fd.load(FIXTURES / "format-1-ranker.model")
    recorded = [-0.6733114139536411, -0.14570923549154363, 0.488554766474935]
    np.testing.assert_allclose(model.predict(np.eye(3)), recorded, rtol=1e-12)
    assert (model.C, model.margin, model.n_queries_, model.n_pairs_) == (0.5, 2.0, 9, 276)
    with pytest.raises(ValueError, match="fitted with qid"):
        model.score(np.eye(3), [0, 1, 2])


ROWS = np.array([[2, 0, -1], [0, 1.5, 0], [-1, 0.5, 2]])
FIRST_SCORES = {
    "lda": [0.6471196887963686, -1.0591461124770345, -5.185057356653521],
    "qda": [-2.5976005710498535, -3.2491781811697713, -13.09899706298766],
    "least-squares": [0.7644697582424488, 0.4312413193810447, -0.1957110776234935],
    "svc": [0.6988692026967722, -0.11641340426544727, -2.0772237549027084],
    "l1": [1.705297172383649, 0.6007591293498594, -1.6203469346753745],
    "cv": [2.139843298124598, 0.8438054930889357, -2.9836487912135334],
    "one-vs-one": [2.2882658393290956, 1.2269742150827831, -0.29835735376104083],
    "one-vs-rest": [0.7077163944983874, -0.11432417669196754, -2.119009400239392],
    "basis": [2.477857275228981, 1.4176460961447364, -3.8955033713737186],
}


@pytest.mark.parametrize("name", FIRST_SCORES)
def test_batch_files_of_format_1_still_load(name):
    model = fd.load(FIXTURES / f"format-1-{name}.model")
    np.testing.assert_allclose(model.decision_function(ROWS)[0], FIRST_SCORES[name], rtol=1e-12)


@pytest.mark.parametrize(
    ("name", "resumed"),
    [
        ("lda", [0.36346806611096416, -1.2988454628206765, -4.166952965295982]),
        ("qda", [-2.6375207563399883, -3.373701434971747, -7.566132366498491]),
    ],
)
def test_gaussian_files_of_format_1_still_resume(name, resumed):
    model = fd.load(FIXTURES / f"format-1-{name}.model").partial_fit(ROWS, [2, 0, 1])
    np.testing.assert_allclose(model.decision_function(ROWS)[0], resumed, rtol=1e-10)
