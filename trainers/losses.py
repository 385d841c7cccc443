"""What trainers know about the label, and the losses that they all share. Scores are laid out [outputs, rows]."""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from snugfit.trainers.base.arrays import F32, Array, F32x2, F64x2, f32, i32
from snugfit.trainers.base.jit import helper, inline, kernel
from snugfit.trainers.base.jit.primitives import bits_float, float_bits

LossName = Literal["squared", "absolute", "huber", "poisson", "tweedie"]
LOGISTIC, SOFTMAX, ROBUST, TWEEDIE, RELATIVE, TERMS = range(6)
POWERS = {"poisson": 1.0001, "tweedie": 1.5}  # of the Tweedie loss, whose formula divides by the power less 1
BENDS = {"absolute": 0.05, "huber": 1.0}  # where the robust loss turns linear, in spreads
LEAST_SHARE = 1e-9  # of a class, so that its logarithm is finite
LEAST_HESSIAN = 1e-7  # of a row with weight 1: boosting takes a hessian of 0 for a dropped row
MOST_LOG = 20  # a score under a log link, so that its square stays within float32
SUM_ROWS = 1024  # short sums keep their precision, and stay in cache


class Term(NamedTuple):
    """The loss of the next few outputs. RELATIVE is ROBUST in the ratio of amounts whose logarithms are the targets."""

    kind: int
    shape: float = 0.0
    scale: float = 1.0  # RELATIVE: the logarithms that a target of 1 stands for
    level: float = 0.5  # ROBUST: the quantile that it seeks
    column: int = 0  # of the targets
    outputs: int = 1


KIND, SHAPE, SCALE, LEVEL, TARGET_COLUMN, OUTPUTS = range(len(Term._fields))


class Loss(NamedTuple):
    """ROBUST is quadratic within `shape` of the target, and linear beyond. TWEEDIE has `shape` as its power."""

    kind: int
    shape: float = 0.0
    scale: float = 1.0  # ROBUST: the slope of the linear part. TWEEDIE: the objective's offset.
    width: int = 1  # targets of a row, which kernels get one row after another
    terms: F64x2 = np.empty((0, len(Term._fields)))  # that TERMS adds up


SQUARED = Loss(ROBUST, 1e9, 1e9)  # no target is that far away


@dataclass(frozen=True)
class Objective:
    """Each kind of label has a subclass, which states its outputs, its loss and its best constant."""

    shares: tuple[float, ...] = ()  # of each class
    offset: float = 0.0  # if no label is negative, target + offset is proportional to the label; else 0
    spread: float = 1.0  # the typical distance of a target from the median
    median: float = 0.0
    target_names_output: ClassVar[bool] = False  # a row's target is the number of the one output that is true
    needs_any_loss: ClassVar[bool] = False  # only trainers with that trait can learn it

    @property
    def outputs(self) -> int:
        """The scores that a model gives each row."""
        return 1

    @property
    def target_shape(self) -> tuple[int, ...]:
        """Of one row's targets."""
        return ()

    @property
    def output_shares(self) -> tuple[float, ...]:
        """How often each output is true. Empty if the outputs are amounts."""
        return ()

    def loss(self, name: LossName = "squared") -> Loss:
        """The named loss if it suits this label, and else the label's usual one."""
        raise NotImplementedError

    def baseline(self, loss: Loss) -> F32:
        """The best constant score of each output."""
        raise NotImplementedError

    def of_departures(self, scale: float, spread: float) -> "Objective":
        """For the targets' departures from a level, in units of `scale`. They may be negative, and lie around 0."""
        return replace(self, offset=0.0, median=0.0, spread=spread)


@dataclass(frozen=True)
class TwoClasses(Objective):
    """Targets are 0 and 1. The one output is the log odds of class 1."""

    @property
    def output_shares(self) -> tuple[float, ...]:
        return self.shares[1:]

    def loss(self, name: LossName = "squared") -> Loss:
        return Loss(LOGISTIC)

    def baseline(self, loss: Loss) -> F32:
        logs = np.log(np.maximum(self.shares, LEAST_SHARE))
        return np.asarray(logs[1:] - logs[0], np.float32)


@dataclass(frozen=True)
class ManyClasses(Objective):
    """Targets count the classes from 0. Each class has an output, and their softmax gives the chances."""

    target_names_output = True

    @property
    def outputs(self) -> int:
        return len(self.shares)

    @property
    def output_shares(self) -> tuple[float, ...]:
        return self.shares

    def loss(self, name: LossName = "squared") -> Loss:
        return Loss(SOFTMAX)

    def baseline(self, loss: Loss) -> F32:
        return np.asarray(np.log(np.maximum(self.shares, LEAST_SHARE)), np.float32)


@dataclass(frozen=True)
class Amounts(Objective):
    """Targets have mean 0 and deviation 1. Negative labels rule out the Poisson and Tweedie losses."""

    def loss(self, name: LossName = "squared") -> Loss:
        if name in POWERS and self.offset > 0:
            return Loss(TWEEDIE, POWERS[name], self.offset)
        if name in BENDS:
            return Loss(ROBUST, BENDS[name] * self.spread, self.spread)
        return SQUARED

    def baseline(self, loss: Loss) -> F32:
        seeks_median = loss.kind != TWEEDIE and loss.shape != SQUARED.shape
        return np.full(1, self.median if seeks_median else 0, np.float32)


def link_offset(loss: Loss) -> Array:
    """What a model stores so that `margins` can undo its link."""
    return np.full(1, loss.scale if loss.kind == TWEEDIE else 0, np.float32)


def margins(scores: F32x2, offset: Array) -> F32x2:
    """Scores as the ensemble averages them: logits, or the target itself."""
    return np.expm1(np.minimum(scores, MOST_LOG)) * offset[0] if offset[0] > 0 else scores


@inline
def exp(x: float) -> float:
    """Good to 3e-7, and unlike the C library's it vectorises."""
    x = min(max(x, f32(-80)), f32(80))
    power = f32(np.floor(x * f32(1.442695041) + f32(0.5)))
    r = x - power * f32(0.69314718056)
    tail = f32(1 / 6) + r * (f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720)))
    return (f32(1) + r * (f32(1) + r * (f32(0.5) + r * tail))) * bits_float((i32(power) + 127) << 23)


@inline
def log(x: float) -> float:
    power = i32((float_bits(x) - 0x3F3504F3) >> 23)  # leaves a mantissa between sqrt(1/2) and sqrt(2)
    mantissa = bits_float(float_bits(x) - (power << 23))
    r = (mantissa - f32(1)) / (mantissa + f32(1))
    series = f32(2) + r * r * (f32(2 / 3) + r * r * (f32(2 / 5) + r * r * f32(2 / 7)))
    return r * series + f32(power) * f32(0.69314718056)


@helper
def _softmax(scores: F32x2, target: F32, weight: F32, start: int, stop: int, gradient: F32x2, hessian: F32x2) -> float:
    top, total, loss = hessian[0], hessian[1], f32(0)  # scratch, until the last loop reaches these rows
    for i in range(start, stop):
        top[i], total[i] = scores[0, i], 0
    for k in range(1, len(scores)):
        for i in range(start, stop):
            top[i] = max(top[i], scores[k, i])
    for k in range(len(scores)):
        for i in range(start, stop):
            odds = exp(max(scores[k, i] - top[i], f32(-30)))  # smaller ones would lead to slow subnormal numbers
            gradient[k, i], total[i] = odds, total[i] + odds
    for i in range(start, stop):
        loss += weight[i] * (log(total[i]) + top[i] - scores[i32(target[i]), i])
    for i in range(start, stop):
        top[i] = f32(1) / total[i]
    for k in range(len(scores)):
        for i in range(start, stop):
            gradient[k, i] *= top[i]
    for k in range(len(scores)):
        for i in range(start, stop):
            chance = gradient[k, i]
            amount = weight[i]
            own = f32(1) if target[i] == f32(k) else f32(0)
            gradient[k, i] = amount * (chance - own)
            hessian[k, i] = amount * max(chance * (f32(1) - chance), f32(LEAST_HESSIAN))
    return loss


@inline
def _logistic(score: float, target: float) -> tuple[float, float, float]:
    """Like the next two, it gives a row's loss, gradient and hessian."""
    odds = exp(-abs(score))
    likelier = f32(1) / (f32(1) + odds)
    chance = likelier if score > 0 else odds * likelier
    loss = log(f32(1) + odds) + max(score, f32(0)) - score * target
    return loss, chance - target, max(odds * likelier * likelier, f32(LEAST_HESSIAN))


@inline
def _robust(miss: float, bend: float, slope: float) -> tuple[float, float, float]:
    stiffness = slope / max(abs(miss), bend)
    return stiffness * abs(miss) * (abs(miss) - f32(0.5) * min(abs(miss), bend)), stiffness * miss, stiffness


@inline
def _relative(miss: float, bend: float, unit: float) -> tuple[float, float, float]:
    ratio = exp(min(max(miss * unit, f32(-MOST_LOG)), f32(MOST_LOG)))
    loss, slope, stiffness = _robust(ratio - f32(1), bend, f32(1) / unit)
    return loss, slope * ratio * unit, stiffness * ratio * max(ratio, f32(1)) * unit * unit


@inline
def _is_given(target: float) -> bool:
    """By its bits, since fast arithmetic may take it that nothing is NaN."""
    return (float_bits(target) & 0x7FFFFFFF) <= 0x7F800000


@inline
def _softmax_term(
    scores: F32x2, first: int, last: int, i: int, weight: float, gradient: F32x2, hessian: F32x2
) -> float:
    """Of one row, whose target waits in its first gradient."""
    true = first + i32(gradient[first, i])
    top = scores[first, i]
    total = f32(0)
    for k in range(first, last):
        top = max(top, scores[k, i])
    for k in range(first, last):
        gradient[k, i] = exp(max(scores[k, i] - top, f32(-30)))
        total += gradient[k, i]
    for k in range(first, last):
        chance = gradient[k, i] / total
        gradient[k, i] = weight * (chance - f32(k == true))
        hessian[k, i] = weight * max(chance * (f32(1) - chance), f32(LEAST_HESSIAN))
    return float(weight * (log(total) + top - scores[true, i]))


@helper
def _terms(
    loss: Loss, scores: F32x2, target: F32, weight: F32, start: int, stop: int, gradient: F32x2, hessian: F32x2
) -> float:
    output, total = 0, f32(0)
    for number in range(len(loss.terms)):
        term = loss.terms[number]
        shape = f32(term[SHAPE])
        scale = f32(term[SCALE])
        level = f32(term[LEVEL])
        column = int(term[TARGET_COLUMN])
        score = scores[output]
        first = gradient[output]
        second = hessian[output]
        last = output + int(term[OUTPUTS])
        for i in range(start, stop):  # until they are replaced, these hold the term's own targets and weights
            own = target[i * loss.width + column]
            first[i], second[i] = (own, weight[i]) if _is_given(own) else (f32(0), f32(0))
        if term[KIND] == SOFTMAX:
            for i in range(start, stop):
                total += f32(_softmax_term(scores, output, last, i, second[i], gradient, hessian))
        elif term[KIND] == LOGISTIC:
            for i in range(start, stop):
                value, slope, stiffness = _logistic(score[i], first[i])
                total += second[i] * value
                first[i], second[i] = second[i] * slope, second[i] * stiffness
        elif term[KIND] == RELATIVE:
            for i in range(start, stop):
                value, slope, stiffness = _relative(score[i] - first[i], shape, scale)
                total += second[i] * value
                first[i], second[i] = second[i] * slope, second[i] * stiffness
        else:
            for i in range(start, stop):
                miss = score[i] - first[i]
                tilt = f32(2) * (f32(1) - level if miss > 0 else level)
                value, first[i], second[i] = _robust(miss, shape, second[i] * scale * tilt)
                total += value
        output = last
    return total


@helper
def differentiate(
    loss: Loss, scores: F32x2, target: F32, weight: F32, start: int, stop: int, gradient: F32x2, hessian: F32x2
) -> float:
    """Fill in the weighted derivatives of rows start to stop, and return their summed loss."""
    if loss.kind == SOFTMAX:
        return _softmax(scores, target, weight, start, stop, gradient, hessian)
    if loss.kind == TERMS:
        return _terms(loss, scores, target, weight, start, stop, gradient, hessian)
    score = scores[0]
    first = gradient[0]
    second = hessian[0]
    shape = f32(loss.shape)
    scale = f32(loss.scale)
    total = f32(0)
    if loss.kind == LOGISTIC:
        for i in range(start, stop):
            value, slope, stiffness = _logistic(score[i], target[i])
            total += weight[i] * value
            first[i], second[i] = weight[i] * slope, weight[i] * stiffness
    elif loss.kind == ROBUST:
        for i in range(start, stop):
            value, first[i], second[i] = _robust(score[i] - target[i], shape, weight[i] * scale)
            total += value
    else:
        for i in range(start, stop):
            label = max(target[i] / scale + f32(1), f32(0))
            mean = exp(min(score[i], f32(MOST_LOG)))
            damping = weight[i] * exp((f32(1) - shape) * score[i])
            first[i] = damping * (mean - label)
            second[i] = damping * max(mean, f32(0.5) * (mean + label))  # Fisher's, raised where a step would overshoot
            if shape < f32(1.01):  # Poisson
                total += weight[i] * (mean - label * score[i])
            else:
                total += damping * (mean / (f32(2) - shape) + label / (shape - f32(1)))
    return total


@kernel
def _loss_gradients(loss: Loss, scores: F32x2, target: F32, weight: F32, gradient: F32x2, hessian: F32x2) -> float:
    total = 0.0
    for start in range(0, weight.size, SUM_ROWS):
        stop = min(start + SUM_ROWS, weight.size)
        total += differentiate(loss, scores, target, weight, start, stop, gradient, hessian)
    return total


def loss_gradients(loss: Loss, scores: F32x2, target: F32, weight: F32, gradient: F32x2, hessian: F32x2) -> float:
    return _loss_gradients(loss, scores, target.ravel(), weight, gradient, hessian)


def derivatives(loss: Loss, scores: F32x2, target: F32, weight: F32) -> tuple[float, F32x2, F32x2]:
    """The summed loss, the gradients and the hessians."""
    gradient, hessian = np.empty_like(scores), np.empty_like(scores)
    return loss_gradients(loss, scores, target, weight, gradient, hessian), gradient, hessian
