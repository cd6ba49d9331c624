"""`KMeans`: the jobs behind scikit-learn's interface."""

import copy
import os
import warnings
from dataclasses import replace
from functools import cache
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np

from streamkm.api.cluster.cluster_job import cluster
from streamkm.api.run import Run
from streamkm.api.transform import transform
from streamkm.api.update import update_model
from streamkm.core.arrays import Array
from streamkm.core.errors import StreamkmError, import_extra
from streamkm.core.normalization import Normalization
from streamkm.core.settings import DeviceOptions, Resources, Settings
from streamkm.jobs.model import Model
from streamkm.jobs.prediction import label_rows
from streamkm.runtime.comm import SerialComm
from streamkm.runtime.launcher import launched
from streamkm.runtime.progress import Progress
from streamkm.storage.container.schema import RunAttributes
from streamkm.storage.formats.python_objects import (
    ArrayWithColumnNames,
    as_array,
    is_lazy,
    is_list_of_shards,
)

import_extra("sklearn", "sklearn")

from sklearn import base  # noqa: E402
from sklearn.exceptions import ConvergenceWarning  # noqa: E402
from sklearn.utils import validation  # noqa: E402
from threadpoolctl import ThreadpoolController  # noqa: E402

RANDOM_STARTS = 10  # What n_init="auto" means for random or callable starts, as in scikit-learn.
_thread_pools = cache(ThreadpoolController)


class KMeans(
    base.ClassNamePrefixFeaturesOutMixin,
    base.TransformerMixin,
    base.ClusterMixin,
    base.BaseEstimator,
):
    """k-means with the parameters and attributes of `sklearn.cluster.KMeans`.

    `X` may also be a path, a list of paths, an h5py dataset or a Zarr array, which is then read
    in blocks. `effort` to `device` are the options of `streamkm.cluster`, and `reading` is a
    dict of its options for reading files. With `comm`, an mpi4py communicator, `fit` is collective.
    `tol` bounds the relative change of the loss. `copy_x` and `algorithm` have no effect: `X` is
    never changed, and every exact algorithm gives the same answer.
    """

    # These let `predict` work when `cluster_centers_` was assigned and never fitted.
    _normalization = Normalization()
    _exact_centers: Array | None = None
    _group_centers: Array | None = None
    _fill: Array | None = None
    _masses: Array | None = None
    _prices: Array | None = None

    def __init__(
        self,
        n_clusters: Any = 8,
        *,
        init: Any = Settings.init,
        n_init: int | str = "auto",
        max_iter: int = Settings.max_iter,
        tol: float = Settings.tol,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        effort: str = Settings.effort,
        normalize: str = Settings.normalize,
        spherical: bool = Settings.spherical,
        balanced: bool = Settings.balanced,
        min_size: int | None = Settings.min_size,
        max_size: int | None = Settings.max_size,
        sample: int | None = Settings.sample,
        missing: str = Settings.missing,
        probes: int | None = Settings.probes,
        memory: int | str | None = Resources.memory,
        threads: int | None = Resources.threads,
        scratch: str | os.PathLike[str] | None = Resources.scratch,
        device: str = DeviceOptions.device,
        reading: dict[str, Any] | None = None,
        comm: Any = None,
    ) -> None:
        self.n_clusters, self.init, self.n_init = n_clusters, init, n_init
        self.max_iter, self.tol, self.verbose = max_iter, tol, verbose
        self.random_state, self.copy_x, self.algorithm = random_state, copy_x, algorithm
        self.effort, self.normalize, self.spherical = effort, normalize, spherical
        self.balanced, self.min_size, self.max_size = balanced, min_size, max_size
        self.sample, self.missing, self.probes = sample, missing, probes
        self.memory, self.threads, self.scratch, self.device = memory, threads, scratch, device
        self.reading, self.comm = reading, comm

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centers, and label the rows of `X`."""
        if self.algorithm not in ("lloyd", "elkan"):
            raise StreamkmError(f"algorithm must be lloyd or elkan, not {self.algorithm!r}.")
        X = self._checked(X, reset=True)
        weights, factor = _split_weights(sample_weight)
        seed = self._agreed(_seed_from(self.random_state))
        own = "effort", "normalize", "spherical", "sample", "balanced", "min_size", "max_size"
        options = self._fit_options(X, weights, *own)
        options["seed"] = seed
        names = [*getattr(self, "feature_names_in_", ())]
        rows = ArrayWithColumnNames(X, names) if names else X  # `init` may have names to match.
        runs = (
            cluster(rows, self.n_clusters, **start, **options) for start in self._starts(X, seed)
        )
        run = min(runs, key=lambda run: run.inertia)

        self._keep(run, X, factor)
        if run.attributes.column_names:
            self.feature_names_in_ = np.array(run.attributes.column_names, object)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit more rows, as `streamkm.update` does, and label them. The first call is a `fit`."""
        if not hasattr(self, "cluster_centers_"):
            return self.fit(X, sample_weight=sample_weight)
        model, X = self._model(), self._checked(X)
        weights, factor = _split_weights(sample_weight)
        masses = np.zeros(len(model.centers))
        if self._masses is not None and len(self._masses) == len(masses):
            masses = self._masses / factor
        options = self._fit_options(X, weights)
        self._keep(update_model(replace(model, masses=masses), X, **options), X, factor)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return each row's distance to each center."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: Any) -> Array:
        """(n,) the nearest center of each row."""
        return self._label(X, "labels").labels

    def transform(self, X: Any) -> Array:
        """(n, k) the distance from each row to each center."""
        model, X = self._model(), self._checked(X)
        with _thread_pools().limit(limits=1, user_api="blas"):  # The job has threads of its own.
            return transform(model, X, _float_type(X), **self._options(X))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The negated, weighted sum of squared distances to the nearest centers."""
        run, (weights, factor) = self._label(X, "distances"), _split_weights(sample_weight)
        if weights is None:
            return -factor * run.inertia
        if weights.shape != (run.count,):
            raise StreamkmError(
                f"sample_weight has the shape {weights.shape}, for {run.count} rows."
            )
        return -float(np.nansum(weights * np.square(run.distances)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing != "error"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_clone__(self) -> Self:
        """A communicator can be shared, but not copied."""
        without = copy.copy(self)  # By way of `__getstate__`.
        return base.BaseEstimator.__sklearn_clone__(without).set_params(comm=self.comm)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "comm": None}

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _options(self, X: Any, *names: str) -> dict[str, Any]:
        """Those of every job, and the named ones."""
        names += ("missing", "memory", "threads", "scratch")
        own = {name: getattr(self, name) for name in names}
        own |= self.reading if self.reading and _is_streamed(X) else {}
        # Left to itself, a job would join all the ranks that a launcher has started.
        return {**own, "comm": SerialComm() if launched().size != 1 else None}

    def _fit_options(self, X: Any, weights: Array | None, *names: str) -> dict[str, Any]:
        options = self._options(X, "max_iter", "tol", "probes", "device", *names)
        options.update(weights=weights, progress=_SklearnProgress(self.verbose))
        return options | ({} if self.comm is None else {"comm": self.comm})

    def _keep(self, run: Run, X: Any, factor: float) -> None:
        """`factor` is the weight that all rows have had."""
        self._normalization, self._exact_centers = run.normalization, run.centers
        self.cluster_centers_: Array = run.normalization.undo(run.centers).astype(_float_type(X))
        self.labels_, self.inertia_, self.n_iter_ = run.labels, factor * run.inertia, run.n_iter
        self._group_centers, self.parents_ = run.group_centers, run.parents
        self.exact_share_, self._fill, self._prices = run.exact_share, run.fill, run.prices
        self._masses = None if run.masses is None else factor * run.masses
        self.n_features_in_ = run.centers.shape[1]

    def _agreed(self, value: Any) -> Any:
        return value if self.comm is None else self.comm.bcast(value)

    def _starts(self, X: Any, seed: int) -> list[dict[str, Any]]:
        """`init` and `n_init` for each call of `cluster`."""
        init, count = self.init, self.n_init
        if count == "auto":
            is_random = callable(init) or (isinstance(init, str) and init == "random")
            count = RANDOM_STARTS if is_random else 1
        if not isinstance(count, Integral) or int(count) < 1:
            raise StreamkmError(f"n_init must be 'auto' or at least 1, not {count!r}.")
        if callable(init):
            state = np.random.RandomState(seed % 2**32)
            drawn = (init(X, self.n_clusters, random_state=state) for _ in range(int(count)))
            return [{"init": self._agreed(centers)} for centers in drawn]
        if isinstance(init, str | os.PathLike):
            return [{"init": init, "n_init": count}]
        if count != 1:
            message = f"init gives the centers, so n_init={count} is ignored."
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        return [{"init": init}]

    def _checked(self, X: Any, reset: bool = False) -> Any:
        """An array of numbers passes as it is. Its values are checked as they stream by."""
        if not _is_streamed(X):
            X = as_array(X) if isinstance(X, np.ma.MaskedArray) else X
            return validation.validate_data(
                self, X, reset=reset, accept_sparse=("csr", "csc", "coo"), ensure_all_finite=False
            )
        if reset:
            self.__dict__.pop("feature_names_in_", None)
        return X

    def _centers(self) -> Array:
        """Among the normalized rows: the fitted ones, unrounded, unless the user has put others."""
        validation.check_is_fitted(self, "cluster_centers_")
        shown = validation.check_array(self.cluster_centers_, dtype=[np.float64, np.float32])
        exact, scaling = self._exact_centers, self._normalization
        if exact is not None and np.array_equal(shown, scaling.undo(exact).astype(shown.dtype)):
            return exact
        given = np.ascontiguousarray(shown, np.float64)
        return given if scaling.mean is None else scaling.apply(given)

    def _model(self) -> Model:
        names = list(getattr(self, "feature_names_in_", ()))
        settings = {"normalize": self.normalize, "spherical": self.spherical}
        attributes = RunAttributes(column_names=names, settings=settings)
        model = Model(self._centers(), self._normalization, attributes)
        prices = self._prices if model.centers is self._exact_centers else None
        return replace(model, group_centers=self._group_centers, fill=self._fill, prices=prices)

    def _label(self, X: Any, wanted: Literal["labels", "distances"]) -> Run:
        options = self._options(X, "probes", "device")
        return Run(label_rows(self._model(), self._checked(X), wanted=wanted, **options)[0])


class _SklearnProgress(Progress):
    """In the forms that scikit-learn's users expect."""

    def __init__(self, verbose: int) -> None:
        self._verbose = verbose

    def iterated(self, iteration: int, loss: float, remaining: int) -> None:
        self.say(f"Iteration {iteration}, inertia {loss}.")

    def say(self, message: str) -> None:
        if self._verbose:
            print(message)

    def warn(self, message: str) -> None:
        warnings.warn(message, ConvergenceWarning, stacklevel=2)


def _is_streamed(X: Any) -> bool:
    first = X[0] if isinstance(X, list | tuple) and X else X
    return is_lazy(X) or is_list_of_shards(X) or isinstance(first, str | os.PathLike)


def _float_type(X: Any) -> type:
    return np.float32 if getattr(X, "dtype", None) == np.float32 else np.float64


def _seed_from(random_state: Any) -> int:
    """A number is the seed itself, so that `streamkm cluster --seed` gives the same answer."""
    if isinstance(random_state, Integral):
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    return int(validation.check_random_state(random_state).randint(2**31))


def _split_weights(sample_weight: Any) -> tuple[Array | None, float]:
    """A weight for each row, or else one for all, which only scales the loss."""
    if sample_weight is None:
        return None, 1.0
    weights = np.asarray(sample_weight, np.float64)
    if not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
        raise StreamkmError("sample_weight must be finite and not negative, and not all zero.")
    return (weights, 1.0) if weights.ndim else (None, float(weights))
