"""The machine code of the primitives does what their Python bodies say."""

import numpy as np
import pytest

from snugfit.trainers.base.arrays import F32, I32, I64, U8
from snugfit.trainers.base.jit import intrinsics, kernel
from snugfit.trainers.base.jit import primitives as p
from snugfit.trainers.base.jit.assembler import assemble
from snugfit.trainers.base.jit.lowering import lower


@kernel
def exercise(data: U8, leaves: U8, floats: F32, product: F32, words: I64, pairs: F32) -> None:
    words[0], words[1] = p.equal_mask(data, 3, 2), p.trailing_zeros(p.equal_mask(data, 5, 1))
    words[2], words[3] = p.load_word(data, 9), p.float_bits(p.bits_float(1234567890))
    words[4], words[5] = p.count_below16(floats, 7, 0.25), p.atomic_add(words, 6, 5) + p.atomic_load(words, 6)
    p.move_rows(leaves, data, 64, 1, 1, 1, 9)
    p.multiply_16(floats, 2, 7, 1, floats, 50, product, 0, 80, 5)
    p.multiply_64(floats, 1, 1, 9, floats, 66, product, 16, 80, 5)
    p.multiply_pairs_64(pairs, 1, 7, 1, pairs, 60, product, 480, 80, 5)
    p.add_scaled8(floats, 0, floats, 20, 0.5)


def arguments():
    rng = np.random.default_rng(0)
    data, leaves = rng.integers(0, 4, (2, 128), np.uint8)
    pairs = (rng.random(1200, np.float32).view(np.uint32) >> 16).astype(np.uint16).view(np.float32)
    return data, leaves, rng.random(600, np.float32), np.zeros(960, np.float32), np.zeros(7, np.int64), pairs


def test_compiled_primitives_equal_their_python_twins():
    exercise.link(assemble(lower(exercise)))  # here, since no other process can import a test
    fast, slow = arguments(), arguments()
    exercise(*fast)
    exercise.function(*slow)
    for ours, theirs in zip(fast, slow, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5 if ours.dtype.kind == "f" else 0)


@kernel
def exercise_masks(data: U8, bits: I64, words: I64, places: I32, counts: I64, sums: I64) -> None:
    at = 0
    for turn in range(len(bits) - 4):
        words[2 * turn] = p.above_mask(data, turn, turn & 1, 9 * turn)
        words[2 * turn + 1] = p.member_mask(data, turn, bits, turn)
        p.list_bits(bits[turn], 64 * turn, places, at)
        at += p.count_bits(bits[turn])
    for spoilt in range(at, len(places)):
        places[spoilt] = 0
    p.fill_masked(data, 3, bits[2], 200)
    p.move_running_sums(counts, 1, sums, 2, 3)


def mask_arguments():
    rng = np.random.default_rng(0)
    bits = np.packbits(rng.random((28, 64)) < np.arange(28)[:, None] / 23, axis=1).view(np.int64).ravel()
    counts, sums = rng.integers(-(2**40), 2**40, (2, 30))
    return rng.integers(0, 256, 128, np.uint8), bits, np.zeros(48, np.int64), np.zeros(2000, np.int32), counts, sums


@pytest.mark.parametrize("plain_processor", [False, True])
def test_compiled_masks_equal_their_python_twins(plain_processor, monkeypatch):
    if plain_processor:
        monkeypatch.setattr(intrinsics, "_has_feature", lambda name: False)
    compiled = kernel(exercise_masks.function)
    compiled.symbol = f"exercise_masks_{plain_processor}"
    compiled.link(assemble(lower(compiled)))
    fast, slow = mask_arguments(), mask_arguments()
    compiled(*fast)
    compiled.function(*slow)
    for ours, theirs in zip(fast, slow, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("wrong", [np.zeros(128, np.int8), np.zeros(256, np.uint8)[::2], np.zeros((2, 64), np.uint8)])
def test_an_array_of_another_layout_never_reaches_machine_code(wrong):
    with pytest.raises(TypeError):
        exercise(wrong, *arguments()[1:])
