from unittest import mock

import numpy as np
import pytest
from processes import command
from runs import HAS_GPU, blobs, differences, needs_gpu

import streamkm
from streamkm.engines.cpu.cpu_engine import CpuEngine

OPTIONS = {"init": "random", "max_iter": 6, "tol": 0}


@pytest.mark.skipif(HAS_GPU, reason="this machine has a GPU")
def test_without_a_gpu_the_error_says_what_is_missing(tmp_path):
    np.save(tmp_path / "rows.npy", blobs(20, 2))
    words = ("cluster", "rows.npy", "-k", 2, "-o", "run.zarr", "--device", "cuda")
    message = command(*words, cwd=tmp_path, ok=False).stderr
    assert "[cuda]" in message or "finds no GPU" in message
    assert [path.name for path in tmp_path.iterdir()] == ["rows.npy"]


@needs_gpu
@pytest.mark.parametrize("megabytes", [60, 200, 340])  # Few codes, most, and all.
def test_rows_beyond_the_device_memory(megabytes):
    import torch

    rows = blobs(400_000, 128, groups=50, spread=0.5, dtype="float32")
    options = OPTIONS | {"normalize": "l2", "weights": np.arange(len(rows)) % 3, "threads": 2}
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    found = streamkm.cluster(rows, 200, device="cuda", device_memory=f"{megabytes}M", **options)
    assert torch.cuda.max_memory_allocated() - before <= megabytes << 20
    assert differences(found, streamkm.cluster(rows, 200, **options)) == []


@needs_gpu
def test_too_little_device_memory_is_refused():
    with pytest.raises(streamkm.StreamkmError, match="Raise --device-memory"):
        streamkm.cluster(blobs(5000, 64), 1000, device="cuda", device_memory="1M", **OPTIONS)


@needs_gpu
@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_run_goes_on_on_the_other_device(tmp_path, first, second):
    rows = blobs(20_000, 24, spread=0.5)
    streamkm.cluster(rows, 30, tmp_path / "run.h5", device=first, **OPTIONS | {"max_iter": 2})
    resumed = streamkm.cluster(rows, 30, tmp_path / "run.h5", device=second, **OPTIONS)
    assert resumed.resumed_from == 2
    assert differences(resumed, streamkm.cluster(rows, 30, **OPTIONS)) == []


@needs_gpu
def test_ranks_share_the_gpus(tmp_path):
    np.save(tmp_path / "rows.npy", rows := blobs(20_000, 24, spread=0.5))
    words = ("cluster", "rows.npy", "-k", 30, "-o", "run.h5", "--device", "cuda")
    command(*words, cwd=tmp_path, ranks=2)
    assert differences(streamkm.load(tmp_path / "run.h5"), streamkm.cluster(rows, 30)) == []


@needs_gpu
@pytest.mark.parametrize("k", [3, 300])
def test_predict_stays_on_the_gpu(k):
    rows = blobs(20_000, 24, spread=0.5)
    model = streamkm.KMeans(k, device="cuda").fit(rows)
    with mock.patch.object(CpuEngine, "labeller", side_effect=AssertionError("On the CPU.")):
        assert np.array_equal(model.predict(rows), model.labels_)
