"""Nearest-mean and Bayes maximum-likelihood classifiers, with a normal density for each class."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError
from scipy.special import chdtri, softmax

from lastream.errors import InputError
from lastream.recognition.features import Features
from lastream.recognition.identify_settings import IdentifySettings, Method
from lastream.recognition.model import LEAST_SPREAD, LINEAR, UNKNOWN, Model, TaughtClass, load_model

STRAY_SHARE = 1e-5  # of a normal class lies beyond its bound


class Identity(NamedTuple):
    name: str  # or "unknown"
    distance: float  # from that class, or else the nearest, in its standard deviations (Mahalanobis)
    probabilities: Mapping[str, float]  # of each class, by Bayes' rule


def coordinates(features: Features, names: Sequence[str]) -> np.ndarray:
    """A thing's place in the feature space."""
    values = features._asdict()
    return np.array([values[name] if name in LINEAR else np.log(max(values[name], 1e-9)) for name in names], float)


def expected_covariance(taught: TaughtClass, features: Sequence[str]) -> np.ndarray:
    """Of parts yet to come. Few examples show too little spread, and correlations that are only chance.

    So correlations are shrunk, and the spread is widened to that of Student's prediction. The least spread then
    keeps it invertible where a feature never varied.
    """
    seen, count = np.array(taught.covariance), taught.examples
    shrinkage = len(features) / (count + len(features))
    shrunk = (1 - shrinkage) * seen + shrinkage * np.diag(np.diag(seen))
    widening = (1 + 1 / count) * (count - 1) / max(count - 3, 1)
    return widening * shrunk + np.diag([LEAST_SPREAD[name] ** 2 for name in features])


class Classifier:
    """Chooses among the classes that a thing could belong to. With none, it is "unknown". Raises InputError.

    >>> Classifier("parts.json").classify(describe(image)[0].features).name
    """

    def __init__(
        self,
        model: Model | str | os.PathLike[str],
        method: Method = "bayes",
        priors: Mapping[str, float] | None = None,
    ) -> None:
        self.model = model = model if isinstance(model, Model) else load_model(model)
        try:
            settings = IdentifySettings(model=model, classifier=method, priors=dict(priors or {}))
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(f"wrong method or priors: {problem['msg'].removeprefix('Value error, ')}") from None
        covariances = np.array([expected_covariance(taught, model.features) for taught in model.classes])
        self._method = method
        self._means = np.array([taught.mean for taught in model.classes])
        self._inverses = np.linalg.inv(covariances)
        self._log_volumes = np.linalg.slogdet(covariances)[1]
        self._log_priors = np.log([settings.priors.get(name, 1.0) for name in model.names])
        self._pooled_variances = covariances.diagonal(axis1=1, axis2=2).mean(axis=0)
        self.bound = float(np.sqrt(chdtri(len(model.features), STRAY_SHARE)))

    def classify(self, features: Features) -> Identity:
        offsets = coordinates(features, self.model.features) - self._means
        distances = self.distances(features)
        scores = self._log_priors - (distances**2 + self._log_volumes) / 2  # log of P(x | C) P(C), but for a constant
        probabilities = dict(zip(self.model.names, softmax(scores).tolist(), strict=True))
        possible = distances <= self.bound
        if not possible.any():
            return Identity(UNKNOWN, float(distances.min()), probabilities)
        if self._method == "nearest_mean":  # one scale for all classes, lest a feature's unit decide
            scores = self._log_priors - (offsets**2 / self._pooled_variances).sum(axis=1) / 2
        best = int(np.where(possible, scores, -np.inf).argmax())
        return Identity(self.model.names[best], float(distances[best]), probabilities)

    def distances(self, features: Features) -> np.ndarray:
        """From each class, in its own standard deviations."""
        offsets = coordinates(features, self.model.features) - self._means
        return np.sqrt(np.einsum("ci,cij,cj->c", offsets, self._inverses, offsets))
