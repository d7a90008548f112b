"""A cost model of one's own: eqsat optimize IN --cost examples/energy_model.py

The constants only illustrate the interface.
"""

from eqsat.cost import Transfer
from eqsat.costmodels import Ring


class Energy(Ring):
    """Least energy on each device. Times still come from the hardware profile."""

    name = "energy"
    unit = "uJ"

    def charge(self, work):
        if isinstance(work, Transfer):
            return 400e-6 * work.wire_bytes
        return 40e-6 * work.bytes + 0.5e-6 * (work.matrix_flops + work.flops)
