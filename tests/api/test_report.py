import base64
import html
import re
import shutil
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from processes import command
from sklearn.metrics import silhouette_samples, silhouette_score

import streamkm
from streamkm import StreamkmError
from streamkm.api.report.projection import project


def blobs(count, k, width, spread=1.0):
    random = np.random.default_rng(0)
    centers = random.normal(0, 3, (k, width))
    chances = np.arange(1, k + 1) / (k * (k + 1) / 2)
    return random.choice(centers, count, p=chances) + random.normal(0, spread, (count, width))


def page_of(run, folder, **options):
    return streamkm.report(run, folder / "report.html", force=True, **options).read_text("utf-8")


def headline(page, name):
    return float(re.search(f"<dt>{name}</dt><dd>(.*?)</dd>", page)[1].replace(",", ""))


def charts(page):
    """The text within each chart, by its title."""
    found = re.findall(r'base64,(.*?)" alt="(.*?)"', page)
    trees = {title: ElementTree.fromstring(base64.b64decode(svg)) for svg, title in found}
    return {title: " ".join(tree.itertext()) for title, tree in trees.items()}


def clusters(page):
    """The cells of each cluster's row."""
    rows = re.findall(r'<tr><th class="c\d+">(\d+)</th>(.*?)</tr>', page, re.S)
    return {int(cluster): re.findall("<td>(.*?)</td>", cells) for cluster, cells in rows}


def traits(page):
    """Each cluster's, as pairs of a name and a value."""
    cells = re.findall(r'<td class="traits">(.*?)</td>', page, re.S)
    return [re.findall(r"<b[^>]*>(.*?)</b> <span[^>]*>(.*?)</span>", cell) for cell in cells]


def names(cell):
    return [html.unescape(name) for name in re.findall("<bdi>(.*?)</bdi>", cell)]


@pytest.fixture
def saved(tmp_path):
    rows = blobs(600, 3, 4)
    pd.DataFrame(rows, columns=list("abcd")).to_csv(tmp_path / "rows.csv", index=False)
    return streamkm.cluster(tmp_path / "rows.csv", 3, tmp_path / "run.h5", columns="a,b,d")


def test_a_small_run_gets_the_exact_silhouette(tmp_path):
    rows = blobs(900, 3, 5, spread=2) * [1, 10, 100, 1, 1]
    run = streamkm.cluster(rows, 3, normalize="standard")
    page = page_of(run, tmp_path, data=rows)
    exact = silhouette_samples(run.normalization.apply(rows), run.labels)
    assert headline(page, "Silhouette") == round(exact.mean(), 3)
    for cluster, cells in clusters(page).items():
        assert cells[3] == f"{exact[run.labels == cluster].mean():.2f}"
    assert set(charts(page)) == {"Projection", "Silhouette"}
    assert not re.search(r'<script|<link|href=|src="(?!data:)|url\(', page)


@pytest.mark.parametrize("k", [8, 1500])
def test_a_sampled_silhouette_is_close(tmp_path, k):
    rows = blobs(9000, k, 6, spread=1 if k == 8 else 0.4)
    run = streamkm.cluster(rows, k, init="random", max_iter=5)
    page = page_of(run, tmp_path, data=rows)
    assert headline(page, "Silhouette") == pytest.approx(
        silhouette_score(rows, run.labels), abs=0.015
    )
    assert sorted(clusters(page)) == list(range(k))
    assert ("Cluster sizes" in charts(page)) == (k > 30)


def test_typical_and_outlying_rows_are_found_among_many(tmp_path):
    rows = blobs(150_000, 7, 2).round(1)  # So that distances tie.
    rows[::11] = np.nan
    run = streamkm.cluster(rows, 7, init="random", max_iter=2, missing="skip")
    page = page_of(run, tmp_path, data=rows)
    assert headline(page, "Skipped rows") == len(rows[::11])
    for cluster, (size, _, radius, _, typical, outlying) in clusters(page).items():
        own = np.flatnonzero(run.labels == cluster)
        distances = run.distances[own]
        assert size == f"{len(own):,}"
        assert float(radius) == pytest.approx(np.sqrt(np.mean(distances**2)), rel=1e-3)
        assert names(typical) == [*map(str, own[np.argsort(distances, kind="stable")[:3]])]
        assert names(outlying) == [*map(str, own[np.argsort(-distances, kind="stable")[:3]])]


def test_the_plane_is_that_of_most_variance():
    rows = blobs(500, 4, 40) + 1e6
    run = streamkm.cluster(rows, 4)
    points = project(run, run.centers, rows.copy(), run.labels).points
    best = np.linalg.svd(rows - rows.mean(axis=0), compute_uv=False)[:2]
    assert np.allclose(np.linalg.norm(points, axis=0), best)


def test_ids_and_names_stay_text(tmp_path):
    ids = ["<script>alert(1)</script>", '"><img src=x>', "&amp;", "a\x1b\u202eb"]
    columns = ["$x^{$ <b>", "価格\x01"]
    frame = pd.DataFrame([[0, 0], [0, 1], [9, 9], [9, 8.0]], index=ids, columns=columns)
    run = streamkm.cluster(frame, 2, tmp_path / "<i>.zarr")
    page = page_of(run, tmp_path, data=frame)
    assert not re.search("<script|<img src=x|<i>|<b>|\x1b|\u202e", page)
    shown = {name for cells in clusters(page).values() for name in names(cells[-1])}
    assert shown == {*ids[:3], r"a\x1b\u202eb"}
    assert "$x^{$ <b>" in charts(page)["Projection"]
    assert r"価格\x01" in charts(page)["Projection"]


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([[0.0], [1.0], [9.0]], "Empty clusters"),
        ([[4.0, 4.0, 4.0]], "Empty clusters"),
        ([[np.nan] * 3], "Skipped rows"),
    ],
    ids=["one column", "one row", "all skipped"],
)
def test_odd_predictions(tmp_path, rows, words):
    centers = np.array([[0], [10], [100]]) * np.ones(len(rows[0]))
    model = streamkm.cluster(centers, 3, init=centers, max_iter=0)
    page = page_of(streamkm.predict(model, rows, missing="skip"), tmp_path, data=rows)
    assert words in page
    assert "centers of another run" in page
    assert clusters(page)[2][-1] == "empty"


def test_only_a_loss_that_falls_is_charted(tmp_path):
    rows = blobs(600, 4, 6)
    run = streamkm.cluster(rows, 4, init=rows[:4] / 10)
    assert "Loss by iteration" in charts(page_of(run, tmp_path, data=rows))


@pytest.mark.parametrize("converted", [False, True])
def test_customers_are_explained_in_their_own_units(tmp_path, converted):
    random, group = np.random.default_rng(0), np.arange(900) % 3
    columns = {
        "customer_id": np.arange(900),
        "city": np.where(group == 2, "<Oslo>", random.choice(["Bergen", "Bodø"], 900)),
        "noise": random.normal(size=900).round(2),
        "age": np.choose(group, [25, 70, 47.5]),
        "income": np.choose(group, [30_000, 30_000, 90_000]),
    }
    pd.DataFrame(columns).to_csv(data := tmp_path / "in.csv", index=False)
    data = streamkm.convert(data, tmp_path / "in.zarr") if converted else data
    run = streamkm.cluster(data, 3, tmp_path / "run.h5", normalize="standard")
    page = page_of(run, tmp_path)
    young, old, rich = (traits(page)[label] for label in run.labels[:3])
    assert young[:2] == [("age", "25"), ("income", "30,000")]
    assert old[0] == ("age", "70")
    assert rich == [("income", "90,000"), ("city", "&lt;Oslo&gt; 100%")]
    heat_map = re.search(r'class="card heat".*?</figure>', page, re.S)[0]
    assert re.findall(r'<th dir="auto">(\w+)', heat_map)[-1] == "noise"
    assert "<td>50,000</td>" in heat_map


def test_embeddings_are_explained_by_their_text_and_neighbours(tmp_path):
    group = np.arange(400) % 4
    vectors = np.random.default_rng(0).normal(
        np.choose(group, [0, 3, 9, 20])[:, None], 1, (400, 32)
    )
    texts = [f"<i>Story</i> of\nrow {row}" for row in range(400)]
    urls = [f"example.org/{row}" for row in range(400)]
    frame = pd.DataFrame({"id": range(400), "url": urls, "body": texts, "vector": [*vectors]})
    run = streamkm.cluster(frame, 4)
    page = page_of(run, tmp_path, data=frame)
    assert f"&lt;i&gt;Story&lt;/i&gt; of row {run.distances.argmin()}<" in page
    assert "example.org" not in page
    assert "Cluster sizes" not in charts(page)  # They are equal.
    assert traits(page)[run.labels[2]] == [
        ("Near", f"cluster {run.labels[at]}") for at in (1, 0, 3)
    ]


def test_a_sweep_is_charted(tmp_path):
    rows = blobs(600, 4, 6, spread=0.3)
    page = page_of(streamkm.cluster(rows, [2, 4, 9]), tmp_path, data=rows)
    assert "Chosen: k = 4" in charts(page)["Loss by k"]
    assert "Chosen: k = 4" in charts(page)["Silhouette by k"]
    assert re.findall(r'<tr class="chosen"><td>(\d+)', page) == ["4"]


def test_rows_are_found_after_a_move_and_known_after_a_conversion(saved, tmp_path):
    before = page_of(saved, tmp_path)
    assert "Silhouette" in charts(before)
    (moved := tmp_path / "moved").mkdir()
    for name in ("rows.csv", "run.h5"):
        shutil.move(tmp_path / name, moved)
    assert page_of(moved / "run.h5", tmp_path) == before
    store = streamkm.convert(moved / "rows.csv", tmp_path / "rows.zarr", columns="a,b,d")
    assert page_of(moved / "run.h5", tmp_path, data=store, memory="1M", threads=1) == before


def test_other_rows_are_refused(saved, tmp_path):
    rows = pd.read_csv(tmp_path / "rows.csv")
    with pytest.raises(StreamkmError, match=r"599 × 3 .* 600 × 3"):
        page_of(saved, tmp_path, data=rows[1:])
    with pytest.raises(StreamkmError, match="not the row that the run has labelled"):
        page_of(saved, tmp_path, data=rows[::-1])
    assert not (tmp_path / "report.html").exists()


def test_without_its_rows_a_report_says_how_to_get_the_rest(saved, tmp_path):
    (tmp_path / "rows.csv").unlink()
    with pytest.warns(UserWarning, match=r"rows.csv is gone. .*`data`"):
        page = page_of(saved, tmp_path)
    assert "--input" in page
    assert set(charts(page)) == {"Projection"}
    assert len(clusters(page)) == 3


def test_ranks_agree_that_the_input_has_changed(saved, tmp_path):
    pd.read_csv(tmp_path / "rows.csv")[::-1].to_csv(tmp_path / "rows.csv", index=False)
    done = command("report", saved.path, "-o", tmp_path / "report.html", ranks=2)
    assert done.stderr.count("--input") == 1
    assert "Silhouette" not in charts((tmp_path / "report.html").read_text("utf-8"))


def test_mistakes(saved, tmp_path, monkeypatch):
    (tmp_path / "mine.html").write_text("mine")
    with pytest.raises(StreamkmError, match="force=True"):
        streamkm.report(saved, tmp_path / "mine.html")
    with pytest.raises(StreamkmError, match=r"in \.html"):
        streamkm.report(saved, tmp_path / "report.pdf")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(StreamkmError, match=r"\[report\]"):
        page_of(saved, tmp_path)
