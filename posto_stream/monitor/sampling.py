"""All that the sampler knows of one stream after a record. It never changes, so it can be rolled back."""

from msgspec import Struct
from msgspec.structs import replace

from posto_stream.events import Cause, Miss
from posto_stream.monitor.ancestry import Likeness
from posto_stream.monitor.pools import Origin, Pool, Stretch
from posto_stream.monitor.sieve import VALID


class Restart(Struct, frozen=True):
    """Where sampling starts at the next record. Until then it costs nothing."""

    stretch: Stretch
    known: Pool | None = None
    keep: frozenset[str] = frozenset()  # the rows that come from `known`


class Sampling(Struct, frozen=True):
    index: int = 0  # counts the records
    t: int | float = 0
    inputs: tuple[float, ...] = ()
    since: int | float = 0
    pool: Pool | None = None
    restart: Restart | None = None  # in place of a pool
    ring: tuple[Pool, ...] = ()  # anchors, oldest first, ever sparser towards the past
    recent: tuple[Stretch, ...] = ()  # one for each of the latest records
    origin: Origin | None = None  # where sampling started, while drawing from there may be affordable
    earlier: tuple[Stretch, ...] = ()  # from the origin up to `recent`
    whole: bool = True  # sampling started at the first record
    rooted: bool = False  # the pool's trajectories are independent draws from where sampling started
    reach: int = 1  # the least rewind that has lately been needed
    likeness: Likeness | None = None  # of copies, when last tested
    settled: int = 0  # close calls up to this index are no longer looked into
    failed_at: int = -10  # the index of the latest restart after a failure
    doubt: Cause | None = None  # why some stretch could not be judged
    doubt_detail: str | None = None
    began: int | float = 0  # where properties start: the first record, or that after a silence or reboot

    @property
    def exact(self) -> bool:
        pool = self.pool
        return self.whole and self.rooted and pool is not None and pool.figures[VALID] == pool.count

    def doubting(self, cause: Cause, detail: str | None) -> "Sampling":
        """The first stretch that could not be judged explains the overall verdict."""
        return self if self.doubt else replace(self, doubt=cause, doubt_detail=detail)


class Step(Struct, frozen=True):
    """What a record led to. With a `cause`, its stretch could not be judged."""

    sampling: Sampling
    cause: Cause | None = None
    detail: str | None = None
    mismatch: dict[str, Miss] | None = None
    found: Sampling | None = None  # too little evidence to go on from, but any counterexample in it is real
