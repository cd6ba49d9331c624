"""From the name of an initializer to starting centers."""

from collections.abc import Iterator, Sequence

from streamkm.base.arrays import Array
from streamkm.base.random import Dice
from streamkm.base.settings import PSC_INITIALIZER, Settings
from streamkm.data.dataset import Dataset
from streamkm.kmeans.orthogonal import first_center, orthogonal, psc_first_row
from streamkm.kmeans.plus_plus import plus_plus
from streamkm.kmeans.sampling import fair_sample, random_rows
from streamkm.kmeans.state import Start


def initialize(
    data: Dataset, ks: Sequence[int], settings: Settings, so_far: Array | None
) -> Iterator[Start]:
    init, k, dice = settings.init, ks[0], Dice.seeded(settings.seed)
    if init == "random":
        yield Start(data.rows_at(random_rows(data, k, dice)))
    elif init in ("k-means++", "auto"):
        yield Start(fair_sample(data, max(16 * k, 8192), dice / "sample").alone(lambda s: plus_plus(s, k, dice)))
    else:
        if so_far is None:
            psc = init == PSC_INITIALIZER
            so_far = first_center(data, psc_first_row(data.count) if psc else random_rows(data, 1, dice)[0])
        yield Start(so_far, len(so_far) == k)
        for centers in orthogonal(data, so_far, k, dice):
            yield Start(centers, len(centers) == k)
