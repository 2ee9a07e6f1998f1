"""Sums of shifted copies of an array."""

from . import vectors as v
from .compiler import compiled, inlined
from .line_ends import load_up_to, store_up_to

LANES = v.REGISTER_BYTES // 2  # four registers of float64
TERMS_TOGETHER = 3


@inlined
def _term(terms, index, start):
    return start + v.element(terms, 2 * index), v.element(terms, 2 * index + 1)


@inlined
def _read(source, masks, term, word, like):
    start, first_mask = term
    return v.load_where(
        source, start + word * LANES, v.load(masks, first_mask + word * LANES, like)
    )


@compiled
def shifted_sums(array, terms, masks, scale_and_shift, scratch, out):
    """scale · (the result of all stages) + shift, for an array [items, blocks, lines, length].

    A stage makes each line a sum of `terms[stage, line]`, which come in threes. A term (shift, mask)
    is the entries `shift` further on, wherever the bytes from `masks[mask]` on are negative. Only the first
    stage reads other blocks, so a block goes through all stages in `scratch` [1, 2, lines, length],
    which stays in cache.
    """
    items, blocks, lines, length = array.shape
    stages, _, count, _ = terms.shape
    zero, size = v.zero_lanes(array, LANES), lines * length
    scale, shift = scale_and_shift[0], scale_and_shift[1]
    for block in range(items * blocks):
        source, source_start, first_line = array, block * size, block % blocks * lines
        for stage in range(stages):
            target = out if stage == stages - 1 else scratch
            target_start = block * size if stage == stages - 1 else stage % 2 * size
            for line in range(lines):
                start, place = source_start + line * length, target_start + line * length
                for done in range(0, count, TERMS_TOGETHER):
                    index = (stage * blocks * lines + first_line + line) * count + done
                    a, b = _term(terms, index, start), _term(terms, index + 1, start)
                    c = _term(terms, index + 2, start)
                    is_last = stage == stages - 1 and done + TERMS_TOGETHER == count
                    for word in range((length + LANES - 1) // LANES):
                        here, rest = place + word * LANES, length - word * LANES
                        total = _read(source, masks, a, word, zero)
                        if done:
                            total += load_up_to(target, here, zero, rest)
                        total += _read(source, masks, b, word, zero)
                        total += _read(source, masks, c, word, zero)
                        store_up_to(target, here, total * scale + shift if is_last else total, rest)
            source, source_start = scratch, target_start
