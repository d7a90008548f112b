"""The intermediate representation: one immutable DAG, in the view of a single device."""

from eqsat.ir.block import *
from eqsat.ir.build import *
from eqsat.ir.mesh import *
from eqsat.ir.ops.collectives import *
from eqsat.ir.ops.contractions import *
from eqsat.ir.ops.control import *
from eqsat.ir.ops.elementwise import *
from eqsat.ir.ops.indexing import *
from eqsat.ir.ops.kernels import *
from eqsat.ir.ops.layout import *
from eqsat.ir.ops.leaves import *
from eqsat.ir.ops.shapes import *
from eqsat.ir.program import *
from eqsat.ir.sizes import *
from eqsat.ir.target import *
from eqsat.ir.types import *
from eqsat.ir.value import *
