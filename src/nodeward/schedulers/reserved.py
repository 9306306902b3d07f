"""Refuses names to which a scheduler gives a meaning of its own."""

from collections.abc import Iterable, Mapping

from nodeward.config.schema import Config
from nodeward.core.problem import BadInput

Meanings = Mapping[str, str]
"""What a scheduler takes each word for. The words are in lower case, and are refused in any case."""


def refuse(key: str, names: Iterable[str], product: str, meanings: Meanings) -> None:
    for name in names:
        if meaning := meanings.get(name.lower()):
            raise BadInput(f"{key}: {product} takes the name {name} for {meaning}; choose another name")


def refuse_nodes(config: Config, product: str, meanings: Meanings) -> None:
    for name, pool in config.pools.items():
        refuse(f"pools.{name}.nodes", pool.nodes, product, meanings)
