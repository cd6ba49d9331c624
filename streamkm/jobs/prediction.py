"""The job that labels an input with a model, in one pass."""

from dataclasses import asdict, replace
from functools import cache
from typing import Any, Literal

from streamkm.core.errors import StreamkmError
from streamkm.core.options import sort_options
from streamkm.core.read_options import ReadOptions
from streamkm.core.settings import DeviceOptions, OutputOptions, PredictOptions, Resources
from streamkm.engines.devices import engine_for
from streamkm.jobs.column_matching import check_columns, read_options_for
from streamkm.jobs.job import AnyPath, start_job
from streamkm.jobs.label_writing import Labeller
from streamkm.jobs.memory_needs import require_for_labels
from streamkm.jobs.model import Model
from streamkm.jobs.probes import advise_probes, exact_share, model_arrays
from streamkm.jobs.sparse_input import suited
from streamkm.kmeans.init.auto.groups import find_groups
from streamkm.output.job_fingerprint import JobFingerprint, as_fingerprint
from streamkm.output.target import OutputArrays
from streamkm.runtime.progress import Progress
from streamkm.storage.container.schema import RunAttributes
from streamkm.storage.table_views import Filled


def label_rows(
    model: Model,
    data: Any,
    output: AnyPath | None = None,
    *,
    comm: Any = None,
    local: bool = False,
    progress: Progress | None = None,
    wanted: Literal["labels", "distances", "all"] = "all",
    **options: Any,
) -> tuple[OutputArrays, range | None]:
    """The output; and with `local`, which rows are this rank's.

    Less than "all" is quicker, and only for a result in memory.
    """
    groups = sort_options(
        options, PredictOptions, ReadOptions, Resources, DeviceOptions, OutputOptions
    )
    predict_options, read_options, resources, device_options, output_options = groups
    model = model.for_missing(predict_options.missing)
    inputs = [data, *filter(None, [model.path])]
    with start_job(output, inputs, resources, output_options, comm, progress) as job:
        make_engine = engine_for(device_options, job.runtime.comm)
        job.check_same("centers", model.identity)
        job.check_same("options", lambda: (predict_options, read_options, local))
        table = job.open_rows(data, read_options_for(model, read_options), local)
        check_columns(model, table, read_options)
        table = suited(table, predict_options, model)
        if predict_options.top > (k := len(model.centers)):
            raise StreamkmError(
                f"--top is {predict_options.top}, and the run has only {k} centers."
            )
        require_for_labels(
            job.runtime, table, k, predict_options.top, probes=(probes := predict_options.probes)
        )

        @cache
        def fingerprint() -> JobFingerprint:
            given = {"run": model.identity(), **asdict(predict_options)}
            return as_fingerprint(job="predict", **job.identify(table), **given)

        if done := job.begin(fingerprint):
            job.runtime.progress.say(f"{output} is already complete.")
            return done, table.owned
        advise_probes(job, table, k, probes, device_options)
        if probes and model.group_centers is None:
            model = replace(model, group_centers=find_groups(model.centers, job.runtime))
        labeller = Labeller(model, make_engine, predict_options, labels_only=wanted == "labels")
        provenance = job.provenance(data, read_options, table, fingerprint)
        rows = table if model.fill is None else Filled(table, model.fill)
        writer, fitted = labeller.write(job, rows), model.attributes
        attributes = RunAttributes(
            **provenance,
            unit_length=model.normalization.unit_length,
            inertia=labeller.inertia,
            n_iter=fitted.n_iter,
            converged=fitted.converged,
            settings=fitted.settings,
            candidates=fitted.candidates,
            predicted=True,
            sparse=table.is_sparse or None,
            probes=probes,
            exact_share=exact_share(job, rows, model, probes, make_engine)
            if wanted == "all"
            else None,
        )
        arrays = model_arrays(job, model) | {"sizes": labeller.sizes, "history": model.history}
        writer.finish(arrays, attributes.to_json())
        return job.target.commit(), table.owned
