"""The price of a whole block: its kernels and collectives, through loops and branches."""

from collections import Counter
from collections.abc import Iterator

from eqsat import ir
from eqsat.cost.kernels import Fusion, fuse
from eqsat.cost.memory import peak_bytes
from eqsat.cost.model import Cost, CostModel, Transfer, Work
from eqsat.ir import Block, Value
from eqsat.ir.loops import counter

UNKNOWN_TRIPS = 8  # for a loop that does not count its iterations


def price(block: Block, model: CostModel, donated: frozenset[int] = frozenset()) -> Cost:
    fusions = fuse(block)
    work = _work(block, fusions, model)
    transfers = {w: n for w, n in work.items() if isinstance(w, Transfer)}
    return Cost(
        time_us=sum(n * model.time(w) for w, n in work.items()),
        comm_us=sum(n * model.time(w) for w, n in transfers.items()),
        wire_bytes=round(sum(n * w.wire_bytes for w, n in transfers.items())),
        collectives=sum(transfers.values()),
        kernels=work.total() - sum(transfers.values()),
        peak_bytes=peak_bytes(block, fusions, donated),
        objective=_charge(work, model),
    )


def trips(loop: Value) -> int:
    counted = counter(loop)
    return counted.trips if counted else UNKNOWN_TRIPS


def _charge(work: Counter[Work], model: CostModel) -> float:
    return sum(n * model.charge(w) for w, n in work.items())


def _work(block: Block, fusions: list[Fusion], model: CostModel) -> Counter[Work]:
    work: Counter[Work] = Counter(fusion.work for fusion in fusions)

    def regions(op: ir.Nested) -> Iterator[Counter[Work]]:
        return (_work(region, fuse(region), model) for region in op.regions)

    for value in block.values:
        op = value.op
        if isinstance(op, ir.Collective | ir.Batch):
            if (transfer := Transfer.of(value.head)) and transfer.steps:
                work[transfer] += 1
        elif isinstance(op, ir.While):
            times = trips(value)
            for inner in regions(op):
                work.update({w: n * times for w, n in inner.items()})
        elif isinstance(op, ir.Case):
            work.update(max(regions(op), key=lambda inner: _charge(inner, model)))
    return work
