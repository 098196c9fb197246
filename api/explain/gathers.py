"""The lookups that load their elements one at a time, and what would make them cheaper."""

from __future__ import annotations

from collections.abc import Iterator

from lanewise.explain.facts import CodeFacts
from lanewise.explain.words import listed, place
from lanewise.passes.memory.lookups.permutes import most_entries


def gathered_lookups(facts: CodeFacts) -> Iterator[str]:
    told = set()
    for nest in facts.nests:
        for access in nest.accesses:
            name, along = access.array.name, [axis.name for axis in access.lookups]
            is_scalar = not any(each.vector for each in nest.lineage()[0].walk())
            if along and name not in told and (is_scalar or name in facts.looked_up):
                told.add(name)
                where = f" ({place(access.line)})" if access.line else ""
                most = most_entries(access.itemsize, facts.target)
                small = f", or give it a fixed size of at most {most} elements, which stay in registers" if most else ""
                yield (
                    f"The lookup in {name}{where} is a gather: its index comes from data along "
                    f"{listed(f'`{axis}`' for axis in along)}, so each element is a load of its own. Take whole rows "
                    f"of it, with a last axis that no data indexes{small}."
                )
