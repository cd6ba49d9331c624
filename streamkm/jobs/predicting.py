"""The job that labels an input with a model, in one pass."""

from dataclasses import asdict
from functools import cache
from typing import Any

from streamkm.base.errors import StreamkmError
from streamkm.base.options import sort_options
from streamkm.base.progress import Progress
from streamkm.base.reading import Reading
from streamkm.base.settings import Computing, Predicting, Resources, Saving
from streamkm.engines.choice import engine_for
from streamkm.jobs.job import AnyPath, working
from streamkm.jobs.labelling import Labeller
from streamkm.jobs.matching import check_columns, reading_for
from streamkm.jobs.model import Model
from streamkm.jobs.needs import require_for_labels
from streamkm.jobs.recipe import Recipe, as_recipe
from streamkm.jobs.workplace import Output
from streamkm.storage.schema import RunAttributes


def label_rows(
    model: Model,
    data: Any,
    output: AnyPath | None = None,
    *,
    comm: Any = None,
    progress: Progress | None = None,
    **options: Any,
) -> Output:
    groups = sort_options(options, Predicting, Reading, Resources, Computing, Saving)
    predicting, reading, resources, computing, saving = groups
    inputs = [data, *filter(None, [model.path])]
    with working(output, inputs, resources, saving, comm, progress) as job:
        make_engine = engine_for(computing, job.runtime.comm)
        job.check_same("centers", model.identity)
        job.check_same("options", lambda: (predicting, reading))
        table = job.open_rows(data, reading_for(model, reading))
        check_columns(model, table, reading)
        if predicting.top > (k := len(model.centers)):
            raise StreamkmError(f"--top is {predicting.top}, and the run has only {k} centers.")
        require_for_labels(job.runtime, table, k, predicting.top)

        @cache
        def recipe() -> Recipe:
            given = {"run": model.identity(), **asdict(predicting)}
            return as_recipe(job="predict", **job.identify(table), **given)

        if done := job.workplace.begin(recipe):
            job.runtime.progress.say(f"{output} is already complete.")
            return done
        labeller, fitted = Labeller(model, make_engine, predicting), model.attributes
        writer = labeller.write(job, table)
        attributes = RunAttributes(
            **job.provenance(data, reading, table, recipe),
            unit_length=model.normalization.unit_length,
            inertia=labeller.inertia,
            n_iter=fitted.n_iter,
            converged=fitted.converged,
            settings=fitted.settings,
            candidates=fitted.candidates,
            predicted=True,
        )
        arrays = model.arrays() | {"sizes": labeller.sizes, "history": model.history}
        writer.finish(arrays, attributes.to_json())
        return job.workplace.commit()
