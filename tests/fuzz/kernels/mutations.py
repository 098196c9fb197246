"""The slips of someone editing IR by hand."""

import re

TOKEN = re.compile(r'"[^"\n]*"|[%\w.]+|\s+|.')
KINDS = [re.compile(pattern) for pattern in (r"%.*", r"\d+", r"\w+\.[\w.]+", r"[if]\d+", r"[a-z]+\d+", r"\w+", r"\W")]
NUMBERS = ["0", "1", "2", "3", "17", "64", "-1", "1000", str(2**31), str(2**62), str(2**64)]
WORDS = """+ - * floordiv mod , : = < >= [ ] { } ( ) " % if lane written constant signed strides i1 i8 i64 f16 f64 index
bool vector<4xf32> lw.loop lw.once lw.alloc lw.result lw.argument lw.load lw.yield lw.tile arith.divsi muli"""


def mutated(text, choices):
    """Most changes put a token in the place of one of its kind, so that many texts get past the parser."""
    for _ in range(choices.pick((1, 1, 1, 2, 3))):
        by_line = choices.rarely(4)
        pieces = text.splitlines(keepends=True) if by_line else TOKEN.findall(text)
        solid = [place for place, piece in enumerate(pieces) if piece.strip()]
        place, other = choices.pick(solid), choices.pick(solid)
        action = choices.number(0, 2) if by_line or choices.rarely(5) else 3
        if action == 0:
            pieces[place] = ""
        elif action == 1:
            pieces.insert(place, pieces[other] if by_line else f" {choices.pick(WORDS.split())} ")
        elif action == 2:
            pieces[place], pieces[other] = pieces[other], pieces[place]
        else:
            place = choices.pick([place for place in solid if re.match(r"[%\w]", pieces[place])])
            kind = next((kind for kind in KINDS if kind.fullmatch(pieces[place])), KINDS[0])
            alike = [piece for piece in [*pieces, *NUMBERS, *WORDS.split()] if kind.fullmatch(piece)]
            pieces[place] = choices.pick(alike)
        text = "".join(pieces)
    return text
