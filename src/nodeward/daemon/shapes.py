"""Each pool's shape, from the config or else from the provider's own description of its machine types."""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

from nodeward.config import own_files
from nodeward.config.schema import Config
from nodeward.core.model.spec import Offering, Shape
from nodeward.core.problem import BadInput, Problem
from nodeward.plugin import ErrorClass, Provider, ProviderError

_SYSTEM_SHARE = 0.05
_SYSTEM_MB = 256
"""The kernel and firmware keep part of a type's memory, and a node that reports less than its line is refused."""


def resolve(config: Config, providers: Mapping[str, Provider]) -> dict[str, Shape]:
    """Answers are kept in the state folder, so that the daemon can start while a provider is away."""
    path = config.state_dir / "shapes.json"
    known = _load(path)
    before = dict(known)
    shapes = {}
    for name, table in config.pools.items():
        if table.cpus and table.memory:
            shapes[name] = Shape(table.cpus, table.memory, table.gpus or 0)
        else:
            missing = "memory" if table.cpus else "cpus"
            offered = [_ask(providers[o.provider], o, known, missing) for o in table.offerings_of(name)]
            # A name may get any of them, so it can promise only what the smallest has.
            usable = int(min(shape.memory_mb for shape in offered) * (1 - _SYSTEM_SHARE)) - _SYSTEM_MB
            shapes[name] = Shape(
                cpus=table.cpus or min(shape.cpus for shape in offered),
                memory_mb=table.memory or max(1, usable),
                gpus=min(shape.gpus for shape in offered) if table.gpus is None else table.gpus,
            )
        shapes[name] = replace(shapes[name], gpu_type=table.gpu_type or "")
    if known != before:
        data = json.dumps({key: asdict(shape) for key, shape in known.items()}).encode()
        with contextlib.suppress(OSError, own_files.ForeignFile):
            own_files.write(path, data, _is_ours, "move it away")
    return shapes


def _ask(provider: Provider, offering: Offering, known: dict[str, Shape], missing: str) -> Shape:
    try:
        shape = provider.shape(offering)
    except Exception as error:
        # Outside code can fail in any way, and a reload must not take the daemon down with it.
        if offering.key in known:
            return known[offering.key]
        words = f"pools.{offering.pool}: cannot learn the size of {offering.label}: {error}"
        fix = "; correct that, or give the pool cpus and memory"
        mistake = isinstance(error, ProviderError) and error.failure.kind is ErrorClass.CONFIG
        raise (BadInput if mistake else Problem)(words + fix) from None
    if shape is None:
        raise BadInput(
            f"pools.{offering.pool}.{missing}: missing; add it. Provider {offering.provider} does not know the size "
            "of its machines"
        )
    known[offering.key] = shape
    return shape


def _is_ours(path: Path) -> bool:
    return bool(_load(path)) or not own_files.head(path)


def _load(path: Path) -> dict[str, Shape]:
    try:
        return {key: Shape(**fields) for key, fields in json.loads(path.read_text()).items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}
