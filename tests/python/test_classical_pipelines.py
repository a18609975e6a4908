"""Models that scikit-learn, XGBoost and LightGBM have fitted, beside ONNX Runtime."""

import lightgbm
import numpy as np
import onnxmltools
import pandas as pd
import pytest
import xgboost
from onnx_models import load, peer_session
from onnxmltools.convert.common.data_types import FloatTensorType as BoosterInput
from skl2onnx import to_onnx
from skl2onnx.common.data_types import DictionaryType, FloatTensorType, Int64TensorType, StringTensorType
from sklearn import ensemble, linear_model, neighbors, preprocessing, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

pytestmark = pytest.mark.filterwarnings("ignore")

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(120, 4)).astype(np.float32)
X[:, 3] = RANDOM.integers(0, 9, len(X))
GAPPED = np.where(RANDOM.random(X.shape) < 0.1, np.nan, X)
REAL = X[:, 0] + X[:, 1] + 2 * np.sin(7 * X[:, 3])
THREE = np.digitize(REAL, [-1, 1])
NAMES = np.array(["low", "middle", "high"])[THREE]
TWO = np.where(REAL > 0, 5, 2)


def table_of(output):
    """A list of dicts as a matrix, with its columns in the keys' order."""
    if not isinstance(output, list):
        return output
    return np.array([[row[key] for key in sorted(row)] for row in output])


def assert_agrees(proto, feeds):
    peer = peer_session(proto)
    models = [load(proto, backends=["reference"]), load(proto, threads=2)]
    is_map = any(isinstance(value, dict) for value in feeds.values())
    for run in [feeds] if is_map else [feeds, {name: x[:1] for name, x in feeds.items()}]:
        for model in models:
            for ours, theirs in zip(model.run(run).values(), peer.run(None, run), strict=True):
                if isinstance(theirs, list):
                    assert ours[0].keys() == theirs[0].keys()
                actual, expected = table_of(ours), table_of(theirs)
                assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
                if expected.dtype.kind == "f":
                    np.testing.assert_allclose(actual, expected, 1e-4, 1e-4)
                else:
                    np.testing.assert_array_equal(actual, expected)
    return models[1]


def at_thresholds(proto, x):
    """Adds rows in which one feature equals a threshold of the trees."""
    parts = [x]
    for node in proto.graph.node:
        lists = {attribute.name: attribute for attribute in node.attribute}
        if "nodes_values" in lists:
            features = lists["nodes_featureids"].ints
            parts.append(np.resize(x, (len(features), x.shape[1])))
            parts[-1][np.arange(len(features)), features] = lists["nodes_values"].floats
    return np.concatenate(parts)


def logistic():
    return linear_model.LogisticRegression()


def forest():
    return ensemble.RandomForestClassifier(10, random_state=0)


CASES = {
    "forest of two classes": (forest(), GAPPED, TWO, None),
    "forest with names": (forest(), GAPPED, NAMES, None),
    "extra trees": (ensemble.ExtraTreesRegressor(3, random_state=0), X, REAL, None),
    "boosting": (ensemble.GradientBoostingClassifier(n_estimators=5), X, THREE, {"zipmap": False}),
    "isolation": (ensemble.IsolationForest(n_estimators=2, max_samples=8, random_state=0), X, None, None),
    "imputed": (
        make_pipeline(SimpleImputer(), preprocessing.StandardScaler(), logistic()),
        GAPPED,
        TWO,
        None,
    ),
    "components": (make_pipeline(PCA(2), preprocessing.Normalizer(), linear_model.Ridge()), X, REAL, None),
    "machine": (svm.SVC(probability=True, random_state=0), X, NAMES, None),
    "machine for regression": (svm.SVR(), X, REAL, None),
    "neighbours": (neighbors.KNeighborsClassifier(3), X, THREE, {"optim": "cdist"}),
    "bayes": (GaussianNB(), X, NAMES, {"zipmap": False}),
    "perceptron": (MLPClassifier(5, max_iter=5, random_state=0), X, THREE, None),
    "clusters": (KMeans(3, random_state=0), X, None, None),
    "process": (GaussianProcessRegressor(alpha=1.0), X.astype(np.float64), REAL, None),
    "calibrated": (CalibratedClassifierCV(GaussianNB(), cv=2), X, TWO, None),
    "voting": (
        ensemble.VotingClassifier(
            [("a", logistic()), ("b", forest())], voting="soft", flatten_transform=False
        ),
        X,
        NAMES,
        None,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_scikit_learn(name):
    estimator, x, y, options = CASES[name]
    proto = to_onnx(estimator.fit(x, y), x, options=options, target_opset={"": 21, "ai.onnx.ml": 3})
    model = assert_agrees(proto, {"X": at_thresholds(proto, x)})
    assert all(len(output) == 0 for output in model.run({"X": x[:0]}).values())


@pytest.mark.parametrize("y", [REAL, (REAL > 0).astype(int), THREE], ids=["real", "binary", "multiclass"])
def test_xgboost_and_lightgbm(y):
    types, is_real = [("X", BoosterInput([None, 4]))], y.dtype.kind == "f"
    extreme = (xgboost.XGBRegressor if is_real else xgboost.XGBClassifier)(n_estimators=9, n_jobs=1)
    light = (lightgbm.LGBMRegressor if is_real else lightgbm.LGBMClassifier)(
        n_estimators=9, n_jobs=1, verbose=-1, min_child_samples=4, min_data_per_group=2, cat_smooth=1
    )
    for proto in (
        onnxmltools.convert_xgboost(extreme.fit(GAPPED, y), initial_types=types),
        onnxmltools.convert_lightgbm(light.fit(GAPPED, y, categorical_feature=[3]), initial_types=types),
    ):
        assert_agrees(proto, {"X": at_thresholds(proto, GAPPED)})


def test_an_input_for_each_column():
    table = pd.DataFrame({"size": GAPPED[:, 0], "kind": NAMES, "count": X[:, 3].astype(np.int64)})
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), preprocessing.MinMaxScaler()), ["size"]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["kind"]),
        (preprocessing.OrdinalEncoder(), ["count"]),
    )
    kinds = (FloatTensorType, StringTensorType, Int64TensorType)
    types = [(name, kind([None, 1])) for name, kind in zip(table, kinds, strict=True)]
    proto = to_onnx(make_pipeline(columns, forest()).fit(table, TWO), initial_types=types)
    table.loc[3, "kind"] = "unseen"
    assert_agrees(proto, {name: table[[name]].to_numpy() for name in table})


def test_dicts():
    rows = [{"a": float(a), "b": float(b)} for a, b in X[:, :2]]
    types = [("X", DictionaryType(StringTensorType([1]), FloatTensorType([1])))]
    proto = to_onnx(make_pipeline(DictVectorizer(), logistic()).fit(rows, NAMES), initial_types=types)
    assert_agrees(proto, {"X": {"b": 1.5, "unseen": 2.0}})


def test_text():
    random, words = np.random.default_rng(0), ["The", "quick", "brown", "fox", "jumps", "over", "a", "dog"]
    texts = np.array([" ".join(random.choice(words, 6)) for _ in X], object)
    pipeline = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), MultinomialNB()).fit(texts, NAMES)
    types, options = [("X", StringTensorType([None, 1]))], {TfidfVectorizer: {"locale": "C"}}
    assert_agrees(to_onnx(pipeline, initial_types=types, options=options), {"X": texts[:, None]})
