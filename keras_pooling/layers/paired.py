"""The base of the layers that undo a pool.

Their symbolic calls get two more arguments, from the graph as it is then: `pairing`,
and `pool_input` if the pool's input is needed. No tensor or pool stays on a layer.
"""

import threading
from typing import NamedTuple, Self, Unpack

import keras
from keras import layers

from keras_pooling.backend import backend
from keras_pooling.geometry import Undo
from keras_pooling.hints import Config, LayerOptions, Tensor, Tensors
from keras_pooling.layers import graph, search
from keras_pooling.layers.base import shapes
from keras_pooling.layers.graph import Node
from keras_pooling.layers.masks import MaskedLayer, first, mask_spec, with_channel
from keras_pooling.layers.pairing import PairedPool, Pairing, paired_in
from keras_pooling.ops.inputs import checked, without_channel
from keras_pooling.ops.upsampling import Upsampling, blank, run_matching, run_upsampling
from keras_pooling.passes.tensors import shape_if_any
from keras_pooling.shapes import resized


class _Call(NamedTuple):
    """What Keras cannot hand to `call` and `compute_mask`, which take only tensors."""

    layer: layers.Layer | None = None
    paired: PairedPool | None = None
    like: Tensor = None
    pool_input: Tensor = None


_running = threading.local()


class PairedLayer(MaskedLayer):
    needs_indices = False
    data_format: str | None  # type: ignore[assignment]  # None takes the pool's.

    def __init__(
        self,
        pool: str | layers.Layer | None,
        use_mask: bool,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(use_mask, **kwargs)
        self.pool = pool.name if isinstance(pool, layers.Layer) else pool
        if not isinstance(self.pool, str | None):
            raise ValueError(f"`pool` must be a layer's name. Received: pool={pool!r}")
        self._may_be_lenient = self._lenient = False  # See `search.find`.

    @backend.entry_point
    def __call__(self, inputs: Tensors, *args: Tensor, **kwargs: Tensor) -> Tensor:
        if args:
            raise ValueError(
                "Pass `like` by keyword, and the values and any indices as one list: "
                "`layer([values, indices], like=features)`."
            )
        pairing, derived = kwargs.pop("pairing", None), list[str]()
        symbolic = isinstance(first(inputs), keras.KerasTensor)
        if symbolic:
            node, pairing = self._pair(inputs, pairing, kwargs.get("pool_input"))
            if node is not None or pairing is None:
                kwargs.pop("pool_input", None)
            if node is not None:
                derived = ["pairing", "pool_input"]
                # An edge that is not needed would stop users cutting out the decoder.
                if first(inputs) is inputs or None in Pairing(node).now.input_size:
                    kwargs["pool_input"] = node.input_tensors[0]
                if self.needs_indices and first(inputs) is inputs:
                    node.operation.is_undone = True
        paired = pairing.now if pairing else None
        self._accept(inputs, paired)
        outer = getattr(_running, "call", _Call())
        _running.call = _Call(self, paired, *map(kwargs.get, ("like", "pool_input")))
        try:
            y = super().__call__(inputs, **kwargs)
        finally:
            _running.call = outer
        if symbolic and pairing:
            graph.add_arguments(graph.calls(self)[-1], derived, pairing=pairing)
        return y

    @property
    def _call(self) -> _Call:
        call: _Call = getattr(_running, "call", _Call())
        return call if call.layer is self else _Call()

    @property
    def _reads_mask(self) -> bool:
        return self.use_mask and self._call.paired is None and self._call.like is None

    def _paired(self, kwargs: Config) -> PairedPool | None:
        """For `compute_output_spec`, which a model calls with a node's arguments."""
        return kwargs["pairing"].now if "pairing" in kwargs else self._call.paired

    def _pair(
        self, inputs: Tensors, stored: Pairing | str | None, pool_input: Tensor
    ) -> tuple[Node | None, Pairing | None]:
        """The call of the pool to undo, if it is in the graph, and the pairing."""
        stored = Pairing.from_config(stored) if isinstance(stored, str) else stored
        node, cut = self._find(inputs, stored is not None, pool_input)
        if node is None:
            return None, stored if cut else None
        paired, history = Pairing(node).now, set(graph.ancestors(first(inputs)))
        self._agree(paired)
        for call in graph.calls(self):
            other = paired_in(call) or paired
            differs = (other.pool, other.largest) != (paired.pool, paired.largest)
            if differs and history.intersection(graph.ancestors(call.outputs[0])):
                raise ValueError(
                    f"'{self.name}' is shared between the differing pools "
                    f"'{other.name}' and '{paired.name}'. Give each pool a layer of "
                    "its own, with `pool=` if need be."
                )
        return node, Pairing(node)

    def _find(
        self, inputs: Tensors, stored: bool, pool_input: Tensor
    ) -> tuple[Node | None, bool]:
        """The call of the pool, or else whether this decoder was cut off from it."""
        if isinstance(inputs, list | tuple):
            if not self.needs_indices:
                return None, False
            source = graph.producer(inputs[-1])
            return search.pool_of_indices(inputs[-1]), bool(source and source.is_input)
        if self.pool is None and not self.needs_indices:
            return None, False
        cut = stored and search.is_cut_off(inputs, pool_input)
        try:
            return search.find(self, inputs, cut), cut
        except ValueError:
            if not self._may_be_lenient:
                raise
        self._lenient = True
        return search.find(self, inputs, cut, lenient=True), cut

    def _agree(self, paired: PairedPool) -> None:
        """Raises if this layer's arguments contradict the pool's."""

    def _accept(self, inputs: Tensors, paired: PairedPool | None) -> None:
        """Checks the inputs, before Keras converts them."""

    def _compare(self, given: Config, paired: PairedPool) -> None:
        for name, theirs in given.items():
            ours = getattr(self, name)
            if ours is not None and ours != theirs:
                raise ValueError(
                    f"`{name}` must be None or agree with the paired pool "
                    f"'{paired.name}', which gives {theirs!r}. Received: "
                    f"{name}={ours!r} in '{self.name}'"
                )

    def _undo(self, inputs: Tensors, paired: PairedPool | None) -> Undo:
        raise NotImplementedError

    def _mask(self, inputs: Tensors, mask: Tensor) -> Tensor:
        """That of `like`, else that of the pool's input, else that of the values."""
        _, paired, like, pool_input = self._call
        x, indices = first(inputs), None if first(inputs) is inputs else inputs[1]
        if graph.mask_of(like) is not None:
            return graph.mask_of(like)
        pools = paired.mask(pool_input, indices) if paired else None
        if pools is None and mask is None:
            return None
        undo = self._undo(inputs, paired)
        layout = undo.pool.data_format
        if isinstance(x, keras.KerasTensor):
            axes = checked(x, Undo.under, undo, *shapes(x, like, pool_input))[0]
            return mask_spec(resized(x.shape, [a.length for a in axes], layout), layout)
        if pools is None:
            mask = with_channel(mask, x, layout)
            mask = run_upsampling(Upsampling(undo, True), mask, like, pool_input)
        else:
            before = undo.paired_size(shape_if_any(pool_input)) or ()
            mask = with_channel(pools, blank(x, before, layout), layout)
            size = undo.size(shape_if_any(like), shape_if_any(pool_input)) or before
            mask = run_matching(layout, mask, blank(x, size, layout))
        return without_channel(mask, layout)

    def get_config(self) -> Config:
        return super().get_config() | ({"lenient": True} if self._lenient else {})

    @classmethod
    def from_config(cls, config: Config) -> Self:
        config = dict(config)
        lenient = config.pop("lenient", "use_mask" not in config)
        layer = super().from_config(config)
        layer._may_be_lenient = lenient
        return layer
