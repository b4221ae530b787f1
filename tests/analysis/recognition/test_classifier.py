import json
import math

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from lastream import Classifier
from lastream.analysis.recognition.classifier import MIN_SIGMAS, expected_covariance, load_model
from lastream.analysis.recognition.features import Features
from lastream.analysis.recognition.training import fit
from lastream.values.errors import InputError
from tests.runs import ROOT

PLAIN = Features(*[1.0] * len(Features._fields))
MODEL = ROOT / "config/examples/fasteners.json"
NAMES = ("length", "width", "area")


def nuts_and_bolts():
    """The circularity of nuts is narrow, and that of bolts is broad."""
    spread = np.linspace(-1.7, 1.7, 30)
    classes = {"nut": 0.072 * np.exp(0.02 * spread), "bolt": 0.050 * np.exp(0.25 * spread)}
    return fit({name: [PLAIN._replace(circularity=c) for c in seen] for name, seen in classes.items()}, ["circularity"])


def cloud(rng, centre, count=30):
    """Features whose logarithms are normal about `centre`, and correlated."""
    points = np.exp(centre + rng.normal(size=(count, 3)) @ [[0.1, 0.08, 0], [0, 0.05, 0.02], [0, 0, 0.1]])
    return [PLAIN._replace(**dict(zip(NAMES, point, strict=True))) for point in points]


def test_bayes_is_right_where_the_nearest_mean_is_wrong():
    bolt = PLAIN._replace(circularity=0.050 * math.exp(0.25 * 1.1))  # an ordinary bolt, but nearer the nuts' mean
    assert Classifier(nuts_and_bolts(), "bayes").classify(bolt).name == "bolt"
    assert Classifier(nuts_and_bolts(), "nearest_mean").classify(bolt).name == "nut"


@pytest.mark.parametrize("method", ["bayes", "nearest_mean"])
def test_priors_decide_a_close_case_but_never_give_a_class_to_an_unknown_object(method):
    for common, rare in (("nut", "bolt"), ("bolt", "nut")):
        classifier = Classifier(nuts_and_bolts(), method, {common: 100, rare: 1})
        assert classifier.classify(PLAIN._replace(circularity=0.068)).name == common
        assert classifier.classify(PLAIN._replace(circularity=0.005)).name == "unknown"


def test_both_methods_match_their_textbook_formulas():
    rng = np.random.default_rng(1)
    priors = {"a": 2, "b": 1}
    model = fit({"a": cloud(rng, 4), "b": cloud(rng, 4.1, 12)}, NAMES)
    covariances = {}
    for taught in model.classes:
        n = taught.examples
        matrix = np.zeros((3, 3))
        for i, j in np.ndindex(3, 3):
            matrix[i, j] = taught.covariance[i][j] * (n + 1) * (n - 1) / (n * (n - 3))
            matrix[i, j] = matrix[i, j] + MIN_SIGMAS[NAMES[i]] ** 2 if i == j else matrix[i, j] * n / (n + 3)
        assert expected_covariance(taught, NAMES) == pytest.approx(matrix)
        covariances[taught.name] = matrix
    scale = np.sqrt(np.diag(sum(covariances.values())) / 2)
    for thing in cloud(rng, 4.05):
        x = np.log([thing.length, thing.width, thing.area])
        joint = {
            c.name: priors[c.name] * multivariate_normal(c.mean, covariances[c.name]).pdf(x) for c in model.classes
        }
        found = Classifier(model, "bayes", priors).classify(thing)
        assert found.probabilities == pytest.approx({name: p / sum(joint.values()) for name, p in joint.items()})
        assert found.name == max(joint, key=joint.get)
        nearest = min(model.classes, key=lambda taught: math.dist(x / scale, taught.mean / scale))
        assert Classifier(model, "nearest_mean").classify(thing).name == nearest.name


def test_thirty_examples_leave_few_of_their_kind_unknown():
    rng = np.random.default_rng(2)
    classifiers = [Classifier(fit({"a": cloud(rng, 4)}, NAMES)) for _ in range(40)]
    assert sum(each.classify(thing).name != "a" for each in classifiers for thing in cloud(rng, 4, 50)) <= 4


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_model_survives_a_windows_editor(tmp_path, encoding):
    (tmp_path / "m.json").write_text(load_model(MODEL).text(), encoding, newline="\r\n")
    assert load_model(tmp_path / "m.json") == load_model(MODEL)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda model: model.update(format_version=2), "format version 2"),
        (lambda model: model.pop("format"), "not a model"),
        (lambda model: model.update(extra=1), "extra"),
        (lambda model: model["features"].pop(), "must be of 4 features"),
        (lambda model: model["features"].append("weight"), "'weight' is no feature"),
        (lambda model: model["classes"][0].update(name="Unknown"), "named unknown"),
        (lambda model: model["classes"][0].update(examples="30"), "classes.0.examples"),
        (lambda model: model["classes"][0].update(mean=[math.nan] * 5), "classes.0.mean"),
        (lambda model: model["classes"][0].update(covariance=(-np.eye(5)).tolist()), "not symmetric and positive"),
    ],
)
def test_a_damaged_model_is_refused_with_the_cause(tmp_path, spoil, words):
    model = json.loads(MODEL.read_text())
    spoil(model)
    (tmp_path / "m.json").write_text(json.dumps(model))
    with pytest.raises(InputError, match=words):
        load_model(tmp_path / "m.json")
