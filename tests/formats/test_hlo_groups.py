import numpy as np
import pytest

import eqsat
from eqsat.formats.hlo_groups import listed

GROUPS = {
    "{{0,4},{1,5},{2,6},{3,7}}": [[0, 4], [1, 5], [2, 6], [3, 7]],
    "[2,4]<=[8]": [[0, 1, 2, 3], [4, 5, 6, 7]],
    "[4,2]<=[2,4]T(1,0)": [[0, 4], [1, 5], [2, 6], [3, 7]],
    "mesh['a'=2,'b'=4] {'b':(1)2}": [[0, 2], [1, 3], [4, 6], [5, 7]],
    "mesh['a'=2,'b'=4] {'b':(2)2,'a'}": [[0, 4, 1, 5], [2, 6, 3, 7]],
    "mesh['a'=4,'u'=1,'b'=2], device_ids=([2,4]T(1,0)) {'a'}": [[0, 1, 2, 3], [4, 5, 6, 7]],
    "mesh['a'=4,'b'=2], device_ids=(7,6,5,4,3,2,1,0) {'b'}": [[7, 6], [5, 4], [3, 2], [1, 0]],
}


@pytest.mark.parametrize(("spelling", "rows"), GROUPS.items())
def test_each_spelling_of_groups_is_written_out(spelling, rows):
    wanted = str(rows).replace(" ", "").replace("[", "{").replace("]", "}")
    assert listed(f"replica_groups={spelling}, x") == f"replica_groups={wanted}, x"


@pytest.mark.parametrize(("spelling", "rows"), GROUPS.items())
def test_a_module_sums_over_the_groups_that_it_spells(spelling, rows):
    program = eqsat.load(f"""HloModule m, num_partitions=8
        add {{
          a = s32[] parameter(0)
          b = s32[] parameter(1)
          ROOT c = s32[] add(a, b)
        }}
        ENTRY e {{
          p = s32[] parameter(0)
          ROOT r = s32[] all-reduce(p), channel_id=1, replica_groups={spelling},
            use_global_device_ids=true, to_apply=add
        }}""")
    (total,) = program.main.body.results
    assert sorted(np.sort(total.op.axes.groups(8)).tolist()) == sorted(np.sort(rows).tolist())
