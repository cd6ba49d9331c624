"""The report's page, from top to bottom. It holds no script, and refers to no other file."""

from base64 import b64encode
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, BinaryIO
from xml.etree.ElementTree import Element, ElementTree

from streamkm.base.wording import counted
from streamkm.jobs.report import charts, tables
from streamkm.jobs.report.census import Census
from streamkm.jobs.report.markup import number, tag
from streamkm.jobs.report.projection import Projection
from streamkm.jobs.report.separation import Separation
from streamkm.jobs.run import Run

POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


@dataclass(frozen=True)
class Findings:
    run: Run
    census: Census
    projection: Projection
    separation: Separation | None
    notice: str | None  # What is lacking, and how to get it.


def write_page(file: BinaryIO, found: Findings) -> None:
    title = found.run.path.name if found.run.path else "Clusters"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=POLICY),
        tag("title", f"{title} · streamkm"),
        _style(),
    )
    body = tag("body", tag("main", tag("h1", title), *_sections(found)))
    file.write(b"<!DOCTYPE html>\n")
    ElementTree(tag("html", head, body, lang="en")).write(file, "utf-8", method="html")


def _style() -> Element:
    swatches = (f".c{at} {{ --swatch: {colour} }}" for at, colour in enumerate(charts.PALETTE))
    style = Element("style")
    style.text = files(__package__).joinpath("style.css").read_text("utf-8") + "\n".join(swatches)
    return style


def _sections(found: Findings) -> Iterator[Element]:
    run, separation = found.run, found.separation
    yield tag("p", _origin(run), class_="lead")
    yield tag("dl", *_pairs(_headlines(found)), class_="headlines")
    if found.notice:
        yield tag("p", found.notice, class_="notice")
    yield tag("div", *_overview(found), class_="charts")
    if run.candidates:
        yield from _comparison(run.candidates)
    yield tag("h2", "Clusters")
    named = "id" if "ids" in run.output.names else "number, counting from 0,"
    yield tag(
        "p",
        f"Rows are given by {named} and distance from their center. "
        "A cluster's radius is the root of its mean squared distance.",
        class_="lead",
    )
    silhouettes = separation.by_cluster if separation else None
    yield from tables.Clusters(run.sizes, found.census, silhouettes).listing()
    yield tag("h2", "Settings")
    settings = {name: str(value) for name, value in run.settings.items() if value is not None}
    yield tag("dl", *_pairs(settings), class_="settings card")


def _origin(run: Run) -> str:
    names = [Path(path).name for path in run.output.attributes.get("source", ())]
    rows = ", ".join(names[:3]) + ", …" * (len(names) > 3) or "The rows"
    if run.output.attributes.get("predicted"):
        return f"{rows}, labelled with the centers of another run."
    end = "converged after" if run.converged else "stopped, before converging, after"
    return f"{rows}, clustered by k-means, which {end} {counted(run.n_iter, 'iteration')}."


def _headlines(found: Findings) -> dict[str, str]:
    figures, empty = found.run.summary(), int((found.run.sizes == 0).sum())
    counts = {
        "Rows": figures["rows"],
        "Skipped rows": figures["skipped"],
        "Columns": figures["columns"],
    }
    counts |= {"Clusters": figures["k"], "Empty clusters": empty}
    headlines = {name: f"{count:,}" for name, count in counts.items() if count}
    headlines["Inertia"] = number(figures["inertia"], 6)
    return headlines | ({"Silhouette": f"{found.separation.mean:.3f}"} if found.separation else {})


def _overview(found: Findings) -> Iterator[Element]:
    run, projection = found.run, found.projection
    if len(projection.points):
        shown = f"A sample of {len(projection.points):,} rows, coloured by cluster."
    else:
        shown = "The centers alone; a larger dot has more rows."
    if projection.principal:
        shown += " The axes are principal components; clusters may lie apart along others."
    if len(run.sizes) > len(charts.PALETTE):
        shown += " Colours repeat."
    yield _chart("Projection", shown, charts.plane, projection, run.sizes)
    if found.separation:
        meaning = (
            "Near 1, a row is far nearer to its own cluster than to the next; near 0, it lies "
            f"between two. Estimated from {len(found.separation.scores):,} rows."
        )
        yield _chart("Silhouette", meaning, charts.silhouette, found.separation)
    spread = f"From {run.sizes.min():,} to {run.sizes.max():,} rows."
    yield _chart("Cluster sizes", spread, charts.sizes, run.sizes)
    course = f"From {number(run.history[0], 6)} to {number(run.history[-1], 6)}"
    if run.output.attributes.get("predicted"):
        course += ", in the run that found the centers"
    elif (run.settings.get("sample") or run.count) < run.count:
        course += ", on the sample that was fitted"
    yield _chart("Loss by iteration", f"{course}.", charts.loss, run.history)


def _comparison(tried: list[dict[str, Any]]) -> Iterator[Element]:
    yield tag("h2", "Candidates")
    yield tag("p", "The best start for each k, on a sample. The chosen one ran on.", class_="lead")
    if len({candidate["k"] for candidate in tried}) > 1:
        advice = {
            "loss": "Any larger k lowers it: look for a bend.",
            "silhouette": "Higher is better.",
        }
        figures = (
            _chart(f"{figure.capitalize()} by k", caption, charts.candidates, tried, figure)
            for figure, caption in advice.items()
        )
        yield tag("div", *figures, class_="charts")
    yield tables.candidates(tried)


def _chart(title: str, caption: str, draw: Callable[..., None], *values: Any) -> Element:
    source = "data:image/svg+xml;base64," + b64encode(charts.render(draw, *values)).decode()
    image = tag("img", src=source, alt=title)
    return tag("figure", tag("h3", title), image, tag("figcaption", caption), class_="card")


def _pairs(figures: dict[str, str]) -> list[Element]:
    return [tag("div", tag("dt", name), tag("dd", text)) for name, text in figures.items()]
