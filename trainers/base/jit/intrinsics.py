"""The primitives as portable LLVM vector code. Two of them name an instruction, where it exists."""

import inspect
import sys
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from snugfit.trainers.base.jit import primitives
from snugfit.trainers.base.jit.target import CHECKED, processor

BYTE = ir.IntType(8)
INT = ir.IntType(32)
WORD = ir.IntType(64)
FLOAT = ir.FloatType()
BYTES = ir.VectorType(BYTE, 64)
FLAGS = ir.VectorType(ir.IntType(1), 64)
WORDS = ir.VectorType(WORD, 8)
FLOATS = ir.VectorType(FLOAT, 8)
FEW_BITS = 4  # of a word, that are sooner listed one by one
REPLACED: set[Any] = set()


class _BrainFloat(ir.Type):  # type: ignore[misc]
    """LLVM's bfloat, which llvmlite lacks."""

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BrainFloat)

    def __hash__(self) -> int:
        return hash(_BrainFloat)


PAIRS = ir.VectorType(_BrainFloat(), 32)


class Call:
    """The arguments of one call to a primitive, and the code being built for it."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context = context
        self.builder = builder
        self.kinds = signature.args
        self.values = values

    def scalar(self, position: int, kind: Any) -> Any:
        return self.context.cast(self.builder, self.values[position], self.kinds[position], kind)

    def pointer(self, array: int, index: int, pointee: Any, items: int) -> Any:
        """The address of `items` items; the arguments at `array` and `index` say where."""
        view = self.context.make_array(self.kinds[array])(self.context, self.builder, self.values[array])
        at = self.scalar(index, types.int64)
        if CHECKED and items:
            for offset in (0, items - 1):
                cgutils.do_boundscheck(self.context, self.builder, self.builder.add(at, WORD(offset)), view.nitems)
        return self.builder.bitcast(self.builder.gep(view.data, [at]), pointee.as_pointer())

    def load(self, pointer: Any, kind: Any) -> Any:
        return self.builder.load(pointer, align=1, typ=kind)

    def splat(self, position: int, kind: Any, vector: Any) -> Any:
        return self.spread(self.scalar(position, kind), vector)

    def spread(self, value: Any, vector: Any) -> Any:
        first = self.builder.insert_element(ir.Constant(vector, ir.Undefined), value, INT(0))
        return self.builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(INT, vector.count), None))


def replaces(result: Any) -> Callable[[Callable[[Call], Any]], None]:
    """Compile the primitive of the same name with the decorated code generator."""

    def register(generate: Callable[[Call], Any]) -> None:
        primitive = getattr(primitives, generate.__name__)
        REPLACED.add(primitive)

        def typer(*kinds: Any) -> Any:
            return result

        def lower(context: Any, *rest: Any) -> Any:
            value = generate(Call(context, *rest))
            return context.get_dummy_value() if result is types.none else value

        typer.__signature__ = signature = inspect.signature(primitive)  # type: ignore[attr-defined]
        type_callable(primitive)(lambda context: typer)
        lower_builtin(primitive, *[types.Any] * len(signature.parameters))(lower)

    return register


def _has_feature(name: str) -> bool:
    return f"+{name}" in processor().features.split(",")


def _lanes(builder: Any, first: Any, second: Any, places: Iterable[int]) -> Any:
    """A vector of chosen lanes. Those of `second` are counted after those of `first`."""
    chosen = list(places)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT, len(chosen)), chosen))


def _prefetch(call: Call, nearness: int) -> None:
    pointer = call.pointer(0, 1, BYTE, 0)
    kind = ir.FunctionType(ir.VoidType(), [pointer.type, INT, INT, INT])
    function = call.builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind)
    call.builder.call(function, [pointer, INT(0), INT(nearness), INT(1)])  # to read, as data


@replaces(types.none)
def prefetch(call: Call) -> None:
    _prefetch(call, nearness=3)


@replaces(types.none)
def prefetch_far(call: Call) -> None:
    _prefetch(call, nearness=2)


@replaces(types.int64)
def equal_mask(call: Call) -> Any:
    data = call.load(call.pointer(0, 1, BYTES, 64), BYTES)
    return call.builder.bitcast(call.builder.icmp_unsigned("==", data, call.splat(2, types.uint8, BYTES)), WORD)


@replaces(types.int64)
def above_mask(call: Call) -> Any:
    builder = call.builder
    data = call.load(call.pointer(0, 1, BYTES, 64), BYTES)
    shifted = builder.sub(data, call.splat(2, types.uint8, BYTES))
    return builder.bitcast(builder.icmp_unsigned(">", shifted, call.splat(3, types.uint8, BYTES)), WORD)


def _look_up(builder: Any, table: Any, places: Any) -> Any:
    """It is spelled lane by lane, which LLVM turns into one shuffle."""
    found = ir.Constant(places.type, ir.Undefined)
    for lane in range(places.type.count):
        place = builder.extract_element(places, INT(lane))
        found = builder.insert_element(found, builder.extract_element(table, place), INT(lane))
    return found


@replaces(types.int64)
def member_mask(call: Call) -> Any:
    builder = call.builder
    width = 64 if _has_feature("avx512vbmi") else 16  # the most bytes that one shuffle reaches
    vector = ir.VectorType(BYTE, width)
    whole_set = ir.VectorType(BYTE, 32)

    def each(byte: int) -> Any:
        return ir.Constant(vector, [byte] * width)

    data = call.load(call.pointer(0, 1, BYTES, 64), BYTES)
    members = call.load(call.pointer(2, 3, whole_set, 4), whole_set)
    bits = ir.Constant(vector, [1 << lane % 8 for lane in range(width)])
    mask = WORD(0)
    for first in range(0, 64, width):
        codes = _lanes(builder, data, data, range(first, first + width))
        places = builder.lshr(codes, each(3))
        if width == 64:
            found = _look_up(builder, _lanes(builder, members, members, range(64)), places)
        else:
            places = builder.and_(places, each(15))
            low = _look_up(builder, _lanes(builder, members, members, range(16)), places)
            high = _look_up(builder, _lanes(builder, members, members, range(16, 32)), places)
            found = builder.select(builder.icmp_signed("<", codes, each(0)), high, low)
        bit = _look_up(builder, bits, builder.and_(codes, each(7)))
        flags = builder.bitcast(builder.icmp_unsigned("!=", builder.and_(found, bit), each(0)), ir.IntType(width))
        mask = builder.or_(mask, builder.shl(builder.zext(flags, WORD), WORD(first)))
    return mask


@replaces(types.none)
def fill_masked(call: Call) -> None:
    builder = call.builder
    place = call.pointer(0, 1, BYTES, 64)
    flags = builder.bitcast(call.scalar(2, types.int64), FLAGS)
    builder.store(builder.select(flags, call.splat(3, types.uint8, BYTES), call.load(place, BYTES)), place, align=1)


def _list_by_compressing(call: Call, word: Any, places: Any) -> None:
    builder = call.builder
    vector = ir.VectorType(INT, 16)
    kind = ir.FunctionType(BYTES, [BYTES, BYTES, FLAGS])
    compress = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx512.mask.compress.v64i8")
    numbers = ir.Constant(BYTES, list(range(64)))
    found = builder.call(compress, [numbers, numbers, builder.bitcast(word, FLAGS)])

    def write(lane: int) -> None:
        widened = builder.zext(_lanes(builder, found, found, range(lane, lane + 16)), vector)
        place = builder.bitcast(builder.gep(places, [WORD(lane)]), vector.as_pointer())
        builder.store(builder.add(widened, call.splat(1, types.int32, vector)), place, align=1)

    write(0)
    with builder.if_then(builder.icmp_unsigned(">", builder.ctpop(word), WORD(16))):
        for lane in (16, 32, 48):
            write(lane)


def _list_few(call: Call, word: Any, places: Any) -> None:
    """All FEW_BITS are written whether they exist or not, since a branch for each would be mispredicted."""
    builder = call.builder
    for step in range(FEW_BITS):
        place = builder.trunc(builder.cttz(word, ir.IntType(1)(0)), INT)
        builder.store(builder.add(place, call.scalar(1, types.int32)), builder.gep(places, [WORD(step)]))
        word = builder.and_(word, builder.sub(word, WORD(1)))


def _list_by_bytes(call: Call, word: Any, places: Any) -> None:
    """A table has the places of each byte's bits."""
    builder = call.builder
    vector = ir.VectorType(INT, 8)
    eight_bytes = ir.VectorType(BYTE, 8)
    rows = (bytes(bit for bit in range(8) if byte >> bit & 1).ljust(8, b"\0") for byte in range(256))
    table = call.context.insert_const_bytes(builder.module, b"".join(rows), name="places_of_bits")
    table = builder.bitcast(table, eight_bytes.as_pointer())
    first = call.splat(1, types.int32, vector)
    for shift in range(0, 64, 8):
        byte = builder.and_(builder.lshr(word, WORD(shift)), WORD(255))
        found = builder.zext(call.load(builder.gep(table, [byte]), eight_bytes), vector)
        found = builder.add(found, builder.add(first, ir.Constant(vector, [shift] * 8)))
        builder.store(found, builder.bitcast(places, vector.as_pointer()), align=1)
        places = builder.gep(places, [builder.ctpop(byte)])


def _list_portably(call: Call, word: Any, places: Any) -> None:
    builder = call.builder
    with builder.if_else(builder.icmp_unsigned(">", builder.ctpop(word), WORD(FEW_BITS))) as (many, few):
        with many:
            _list_by_bytes(call, word, places)
        with few:
            _list_few(call, word, places)


@replaces(types.none)
def list_bits(call: Call) -> None:
    generate = _list_by_compressing if _has_feature("avx512vbmi2") else _list_portably
    generate(call, call.scalar(0, types.int64), call.pointer(2, 3, INT, 64))


@replaces(types.int64)
def count_bits(call: Call) -> Any:
    return call.builder.ctpop(call.scalar(0, types.int64))


@replaces(types.none)
def move_running_sums(call: Call) -> None:
    builder = call.builder
    counts = call.pointer(0, 1, WORDS, 8)
    sums = call.pointer(2, 3, WORDS, 8)
    zeros = ir.Constant(WORDS, None)
    carried = cgutils.alloca_once_value(builder, zeros)
    with cgutils.for_range(builder, call.scalar(4, types.int64)) as loop:
        place = builder.gep(counts, [loop.index])
        running = call.load(place, WORDS)
        builder.store(zeros, place, align=1)
        for distance in (1, 2, 4):
            running = builder.add(running, _lanes(builder, zeros, running, range(8 - distance, 16 - distance)))
        before = builder.load(carried)
        builder.store(builder.add(before, running), builder.gep(sums, [loop.index]), align=1)
        builder.store(builder.add(before, _lanes(builder, running, running, [7] * 8)), carried)


@replaces(types.int64)
def trailing_zeros(call: Call) -> Any:
    return call.builder.cttz(call.scalar(0, types.int64), ir.IntType(1)(0))


@replaces(types.uint64)
def load_word(call: Call) -> Any:
    return call.load(call.pointer(0, 1, WORD, 8), WORD)


@replaces(types.int32)
def float_bits(call: Call) -> Any:
    return call.builder.bitcast(call.scalar(0, types.float32), INT)


@replaces(types.float32)
def bits_float(call: Call) -> Any:
    return call.builder.bitcast(call.scalar(0, types.int32), FLOAT)


@replaces(types.none)
def move_rows(call: Call) -> None:
    builder = call.builder
    place = call.pointer(0, 2, BYTES, 64)
    leaves = call.load(place, BYTES)
    codes = call.load(call.pointer(1, 2, BYTES, 64), BYTES)
    leaf, shift, cut, new_leaf = (call.splat(position, types.uint8, BYTES) for position in range(3, 7))
    passes = builder.icmp_unsigned(">", builder.sub(codes, shift), cut)
    moves = builder.and_(builder.icmp_unsigned("==", leaves, leaf), passes)
    builder.store(builder.select(moves, new_leaf, leaves), place, align=1)


@replaces(types.none)
def add_scaled8(call: Call) -> None:
    builder = call.builder
    place = call.pointer(0, 1, FLOATS, 8)
    addend = call.load(call.pointer(2, 3, FLOATS, 8), FLOATS)
    scaled = builder.fmul(addend, call.splat(4, types.float32, FLOATS), flags=["contract"])
    builder.store(builder.fadd(call.load(place, FLOATS), scaled, flags=["contract"]), place, align=1)


@replaces(types.int64)
def count_below16(call: Call) -> Any:
    builder = call.builder
    vector = ir.VectorType(FLOAT, 16)
    values = call.load(call.pointer(0, 1, vector, 16), vector)
    below = builder.fcmp_ordered("<", values, call.splat(2, types.float32, vector))
    return builder.zext(builder.ctpop(builder.bitcast(below, ir.IntType(16))), WORD)


def _add_products(builder: Any, total: Any, left: Any, right: Any) -> Any:
    return builder.fadd(total, builder.fmul(left, right, flags=["contract"]), flags=["contract"])


def _add_pair_products(builder: Any, total: Any, left: Any, right: Any) -> Any:
    """Each float of `left` and `right` holds two bfloat16 numbers."""
    if primitives.has_pair_products():
        kind = ir.FunctionType(total.type, [total.type, PAIRS, PAIRS])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx512bf16.dpbf16ps.512")
        return builder.call(function, [total, builder.bitcast(left, PAIRS), builder.bitcast(right, PAIRS)])
    words = ir.VectorType(INT, 16)
    half = ir.Constant(words, [16] * 16)
    lower = [builder.bitcast(side, words) for side in (left, right)]
    upper = [builder.lshr(side, half) for side in lower]
    for sides in (upper, lower):
        factors = [builder.bitcast(builder.shl(side, half), total.type) for side in sides]
        total = _add_products(builder, total, *factors)
    return total


def _multiply(call: Call, vectors: int, add: Callable[..., Any] = _add_products) -> None:
    builder = call.builder
    vector = ir.VectorType(FLOAT, 16)
    rows = range(primitives.BLOCK_ROWS)
    a, b, c = (call.pointer(array, index, FLOAT, 1) for array, index in ((0, 1), (4, 5), (6, 7)))
    down, across, width, depth = (call.scalar(position, types.int64) for position in (2, 3, 8, 9))
    sums = [[cgutils.alloca_once_value(builder, ir.Constant(vector, None)) for _ in range(vectors)] for _ in rows]

    def place(base: Any, row: Any, part: int) -> Any:
        return builder.bitcast(
            builder.gep(base, [builder.add(builder.mul(row, width), WORD(16 * part))]), vector.as_pointer()
        )

    with cgutils.for_range(builder, depth) as loop:
        parts = [call.load(place(b, loop.index, part), vector) for part in range(vectors)]
        for row in rows:
            offset = builder.add(builder.mul(WORD(row), down), builder.mul(loop.index, across))
            factor = call.spread(call.load(builder.gep(a, [offset]), FLOAT), vector)
            for part, total in zip(parts, sums[row], strict=True):
                builder.store(add(builder, builder.load(total), part, factor), total)
    for row in rows:
        for part, total in enumerate(sums[row]):
            builder.store(builder.load(total), place(c, WORD(row), part), align=1)


@replaces(types.none)
def multiply_16(call: Call) -> None:
    _multiply(call, 1)


@replaces(types.none)
def multiply_64(call: Call) -> None:
    _multiply(call, 4)


@replaces(types.none)
def multiply_pairs_64(call: Call) -> None:
    _multiply(call, 4, _add_pair_products)


@replaces(types.boolean)
def has_pair_products(call: Call) -> Any:
    return ir.IntType(1)(primitives.has_pair_products())


@replaces(types.boolean)
def has_wide_registers(call: Call) -> Any:
    return ir.IntType(1)(primitives.has_wide_registers())


@replaces(types.int64)
def atomic_add(call: Call) -> Any:
    return call.builder.atomic_rmw("add", call.pointer(0, 1, WORD, 1), call.scalar(2, types.int64), "acq_rel")


@replaces(types.int64)
def atomic_load(call: Call) -> Any:
    return call.builder.load_atomic(call.pointer(0, 1, WORD, 1), "acquire", 8, typ=WORD)


@replaces(types.none)
def yield_core(call: Call) -> None:
    name = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
    call.builder.call(cgutils.get_or_insert_function(call.builder.module, ir.FunctionType(INT, []), name), [])


@replaces(types.none)
def call_back(call: Call) -> None:
    function = call.builder.inttoptr(call.scalar(0, types.int64), ir.FunctionType(ir.VoidType(), [WORD]).as_pointer())
    call.builder.call(function, [call.scalar(1, types.int64)])
