"""Runs both passes with the batch sharded over two JAX devices, on each kind of mesh.

Devices are fixed when JAX starts, so this runs in a process of its own.
"""

import re

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)

from tests import zoo  # noqa: E402


def both_passes(x):
    pairs = [jax.vjp(function, x) for function in zoo.FUNCTIONS.values()]
    return [(y, *back(y)) for y, back in pairs]


def main():
    x, batch = zoo.distinct()[0], PartitionSpec("b")
    expected = jax.tree.leaves(jax.jit(both_passes)(x))
    for kind in (AxisType.Explicit, AxisType.Auto, AxisType.Manual):
        function, manual = both_passes, kind == AxisType.Manual
        mesh = jax.make_mesh((2,), ("b",), (AxisType.Explicit if manual else kind,))
        if manual:
            function = jax.shard_map(both_passes, in_specs=batch, out_specs=batch)
        with jax.set_mesh(mesh):
            sharded = jax.device_put(x, NamedSharding(mesh, batch))
            compiled = jax.jit(function).lower(sharded).compile()
            results = jax.tree.leaves(compiled(sharded))
        talk = re.findall(r"all-\w+|collective-\w+", compiled.as_text())
        assert not talk, talk
        for y, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(y, wanted, 1e-4, 1e-4)
        print(kind.name)


if __name__ == "__main__":
    main()
