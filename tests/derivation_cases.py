"""Small programs, each of which the search improves by one kind of move."""

import functools
from pathlib import Path

import eqsat

EXAMPLES = Path(__file__).parents[1] / "examples"
HEAD = "eqsat 1\nmesh(d=4)\n"


@functools.cache
def optimized(source):
    return eqsat.optimize(source, memory_limit="64GiB")


def loop(body, first="f32[256, 256](0)"):
    """The state is a counter ``i``, a tensor ``s``, and a sharded and a replicated input."""
    state = "i: i32[], s: f32[256, 256], x: f32[256, 256], y: f32[256, 256]"
    return f"""{HEAD}def main(x: f32[256, 256], y: f32[256, 256] replicated) {{
      t = while(i32[](0), {first}, x, y, regions=[
        def({state}) {{ return compare(i, 6, direction=lt) }},
        def({state}) {{
          k = broadcast(convert(i, dtype=f32), shape=[256, 256])
          return i + 1, {body} }}])
      return t.1 }}"""


TWO_SUMS = f"""{HEAD}def main(x: f32[512, 512], y: f32[512, 512]) {{
  return all_reduce(x, axes=d) + all_reduce(y, axes=d) }}"""
SCALED = f"""{HEAD}def main(x: f32[512, 512], y: f32[512, 512], w: f32[512, 512] replicated) {{
  return all_reduce(x, axes=d) * w + all_reduce(y, axes=d) }}"""

CASES = {
    "all_reduce_through": SCALED,
    "regroup_sum": f"""{HEAD}def main(x: f32[512, 512], y: f32[512, 512]) {{
      z = all_gather(slice(x, starts=[0, 0], limits=[128, 512], strides=[1, 1]), axes=d, dim=0)
      many = all_reduce(x, axes=d) + z + tanh(z) + sine(z) + cosine(z) + abs(z) + sign(z) + floor(z)
      return many + exponential(z) - all_reduce(y, axes=d) }}""",
    "sink_reduction": loop("s + all_reduce(tanh(x * k), axes=d), x, y", first="y"),
    "hoist_collective": loop("tanh(s + all_reduce(x, axes=d, reducer=maximum)), x, y"),
    "peel_iteration": loop(
        "s + x, collective_permute(x, axes=d, pairs=[[0, 1], [1, 2], [2, 3], [3, 0]]), y"
    ),
    "fold_all_reduce": loop("tanh(all_reduce(all_reduce(s + x, axes=d.0), axes=d.1)), x, y"),
    "batch_collectives": f"""{HEAD}def main(x: f32[4], y: f32[8]) {{
      return all_gather(x, axes=d, dim=0), all_gather(y, axes=d, dim=0) }}""",
    "fuse_kernels": f"""{HEAD}def main(x: f32[512, 512]) {{
      return store(tanh(load(store(exponential(load(x)))))) }}""",
}
