"""Seeded text of the kind that a user could give a job in order to mislead a parser."""

import random

_PIECES = (
    *("\n", "\n\n", "\r", "\t", "\n\t", " ", "|", ",", ":", "=", " = ", "+", "/", "@", "%s", "\\", '"', "'"),
    *("<", ">", "&", "&#0;", "<!--", "]]>", "(", ")", "[", "]", "[z-a]", "*", "!", "-", "#"),
    *("\x1b[0m", "\x01", "\x85", "\u2028", "\ufffe", "\udcff", "\u00b2", "\u0663"),
    *("0", "1", "-1", "1e999", "inf", "nan", "9" * 400, "9" * 5000, "x"),
)


def texts(seed, count, *imitations):
    """Each is a few odd pieces, mixed with whole and partial imitations of the scheduler's own output."""
    chance = random.Random(seed)

    def piece():
        if chance.random() < 0.6:
            return chance.choice(_PIECES)
        whole = chance.choice(imitations)
        return whole if chance.random() < 0.7 else whole[: chance.randrange(len(whole))]

    return ["".join(piece() for _ in range(chance.randint(1, 6))) for _ in range(count)]
