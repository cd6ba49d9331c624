"""`predict`: label other rows with a run's centers and its normalization."""

import time
from dataclasses import asdict
from functools import cache
from pathlib import Path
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
from streamkm.jobs.needs import require_for_labels
from streamkm.jobs.recipe import Recipe, as_recipe, digest
from streamkm.jobs.run import Run, load, model_parts


def predict(
    run: Run | AnyPath,
    data: Any,
    output: AnyPath | None = None,
    *,
    comm: Any = None,
    progress: Progress | None = None,
    **options: Any,
) -> Run:
    """A run with the centers of `run`, and the labels, distances, sizes and inertia of `data`.

    The options are the flags of `streamkm predict`. With an `output`, the same call again resumes.
    """
    started = time.perf_counter()
    groups = sort_options(options, Predicting, Reading, Resources, Computing, Saving)
    predicting, reading, resources, computing, saving = groups
    model = load(run)
    inputs = [data, *filter(None, [model.path])]
    with working(output, inputs, resources, saving, comm, progress) as job:
        make_engine = engine_for(computing, job.runtime.comm)
        arrays, attributes = model_parts(model.centers, model.normalization)
        job.check_same("centers", lambda: digest(*arrays.values()) | attributes)
        job.check_same("options", lambda: (predicting, reading))
        table = job.open_rows(data, reading_for(model, reading))
        check_columns(model, table, reading)
        if predicting.top > (k := len(model.centers)):
            raise StreamkmError(f"--top is {predicting.top}, and the run has only {k} centers.")
        require_for_labels(job.runtime, table, k, predicting.top)

        @cache
        def recipe() -> Recipe:
            centers = digest(*arrays.values()) | attributes
            return as_recipe(
                job="predict", **job.identify(table), run=centers, **asdict(predicting)
            )

        done = job.workplace.begin(recipe)
        if done:
            job.runtime.progress.say(f"{output} is already complete.")
        else:
            labeller = Labeller(model.centers, model.normalization, make_engine, predicting)
            writer = labeller.write(job, table)
            kept = ("n_iter", "converged", "settings", "candidates")
            writer.finish(
                arrays | {"sizes": labeller.sizes, "history": model.history},
                attributes
                | {name: model.output.attributes[name] for name in kept}
                | {"inertia": labeller.inertia, "predicted": True}
                | job.provenance(data, reading, table, recipe),
            )
            done = job.workplace.commit()
    timings = {"total": time.perf_counter() - started}
    return Run(done, None if output is None else Path(output), timings=timings).fetched()
