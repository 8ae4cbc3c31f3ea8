import random

_WORDS = "garden train coffee window paper mountain letter market yellow winter bridge candle".split()  # noqa: SIM905


def sentences(count, seed=0):
    rng = random.Random(seed)
    return [" ".join(rng.sample(_WORDS, rng.randint(3, 7))) for _ in range(count)]
