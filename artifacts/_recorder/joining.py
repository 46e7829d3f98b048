"""Extends a pass with the forward of the pass before, where its backward ran through that.

In a GAN, the generator's forward comes before the discriminator's `backward`, which ends a pass,
and its own backward comes in the next.
"""

import copy
from typing import Any

from .held import Held, Link
from .passes import MAX_EVENTS, Pass


def join(pass_: Pass, before: Pass | None) -> bool:
    """Returns whether the pass now has the making of every tensor that came with a graph."""
    if before is None or before.is_joined or len(before.events) + len(pass_.events) > MAX_EVENTS:
        return False
    sources = {held: before.former_link(held.source()) for held in pass_.carried}
    links = {held: link for held, link in sources.items() if link is not None}
    if links:
        _prepend(pass_, before, links)
    return len(links) == len(sources)


def _prepend(pass_: Pass, before: Pass, links: dict[Held, Link]) -> None:
    places = {old: new for new, old in enumerate(_ancestors(before, list(links.values())))}

    def moved(link: Link) -> Link:
        twin = copy.copy(link)
        twin.event = places[link.event]
        return twin

    earlier = [copy.copy(before.events[index]) for index in places]
    for event in earlier:
        event.replace_arguments(Link, moved)
    pass_.begin_with(earlier, before)

    def linked(held: Held) -> Any:
        return moved(links[held]) if held in links else held

    for event in pass_.events[len(earlier) :]:
        event.replace_arguments(Held, linked)


def _ancestors(before: Pass, links: list[Link]) -> list[int]:
    """The events that these results depend on, in order."""
    wanted = {link.event for link in links}
    for index in range(max(wanted), -1, -1):
        if index in wanted:
            wanted.update(link.event for link in before.events[index].links())
    return sorted(wanted)
