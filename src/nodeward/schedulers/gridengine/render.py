"""The cell's one-time set-up, as a script for one of its managers."""

import re
import shlex
from collections.abc import Iterable

from nodeward.core.model.spec import Spec
from nodeward.schedulers import rendered
from nodeward.schedulers.gridengine import offers
from nodeward.schedulers.gridengine.commands import variables
from nodeward.schedulers.gridengine.members import UNSET
from nodeward.schedulers.gridengine.settings import GridEngineSettings
from nodeward.schedulers.scheduler import RenderedFile

NAME = "setup.sh"

_HEAD = """\
#!/bin/sh
# Written by `nodeward render`. Run it as a manager, and again when the pools change.
"""

_USAGE = """\
#   sh setup.sh           only adds: resources, and each pool's host group, slots and placeholder
#   sh setup.sh --tune    also changes the whole cell: packs jobs, schedules at once, counts memory
set -eu
case ${1:-} in '' | --tune) ;; *) echo "usage: sh setup.sh [--tune]" >&2; exit 2 ;; esac
export SGE_SINGLE_LINE=1
"""

_STEPS = rf"""
qconf -sh >/dev/null
file=$(mktemp)
trap 'rm -f "$file"' EXIT

# What follows would change the slots and resources of hosts that are not the pool's.
spare() {{ # GROUP PLACEHOLDER PATTERN
    other=$(qconf -shgrp_resolved "$1" 2>/dev/null | tr ' ' '\n' | grep . | grep -viEx "$3" | head -n 1)
    if [ -n "$other" ]; then
        echo "$1 holds $other, which is not in its pool: give the pool a host_group of its own" >&2
        exit 1
    fi
    if qconf -se "$2" 2>/dev/null | grep -q '^load_values.*arch='; then
        echo "$2 is a real host: give the pool a placeholder that never has a machine" >&2
        exit 1
    fi
}}

resource() {{ # NAME DEFINITION
    qconf -sc >"$file"
    awk -v name="$1" '$1 == name || $2 == name {{ exit 1 }}' "$file" || return 0
    echo "$1 $1 $2" >>"$file"
    qconf -Mc "$file"
}}

group() {{ # GROUP
    qconf -shgrp "$1" >/dev/null 2>&1 && return
    printf 'group_name %s\nhostlist NONE\n' "$1" >"$file"
    qconf -Ahgrp "$file"
}}

queue() {{ # QUEUE GROUP SLOTS
    if ! qconf -sq "$1" >/dev/null 2>&1; then
        qconf -sq | sed "s/^qname .*/qname $1/; s/^pe_list .*/pe_list NONE/; s|^shell .*|shell /bin/sh|" >"$file"
        qconf -Aq "$file"
    fi
    qconf -sq "$1" | grep '^hostlist' | tr ' ,' '\n\n' | grep -qxF "$2" || qconf -aattr queue hostlist "$2" "$1"
    qconf -mattr queue slots "$3" "$1@$2"
}}

# While a queue has no host, qsub reports failure. This one never has a machine.
placeholder() {{ # NAME GROUP RESOURCES
    if ! getent hosts "$1" >/dev/null; then
        echo "$1 does not resolve: give it an unused address in DNS or /etc/hosts, and run this again" >&2
        unfinished=1
        return
    fi
    if qconf -se "$1" >/dev/null 2>&1; then
        qconf -mattr exechost complex_values "$3" "$1"
    else
        printf 'hostname %s\ncomplex_values %s\n' "$1" "$3" >"$file"
        printf '%s NONE\n' {" ".join(UNSET)} >>"$file"
        qconf -Ae "$file"
    fi
    qconf -aattr hostgroup hostlist "$1" "$2"
}}

tune() {{ # MEMORY_RESOURCE
    # The fullest host is filled first, so that the others can fall idle.
    qconf -ssconf >"$file"
    sed -i 's/^load_formula .*/load_formula slots/; s/^\(flush_[a-z]*_sec\)  *0$/\1 1/' "$file"
    qconf -Msconf "$file"
    qconf -sc >"$file"
    sed -i "/^$1 /s/ NO\(  *[^ ]*  *[^ ]* *\)$/ YES\1/" "$file"
    qconf -Mc "$file"
}}

unfinished=0
"""


def script(settings: GridEngineSettings, spec: Spec) -> RenderedFile:
    table = settings.table
    exports = [f"export {key}={shlex.quote(value)}\n" for key, value in variables(table).items()]
    if table.bin_dir:
        exports.append(f"PATH={shlex.quote(str(table.bin_dir))}:$PATH\n")
    calls = [
        ["spare", settings.group(name), settings.placeholder(name), _pattern([*pool.nodes, settings.placeholder(name)])]
        for name, pool in spec.pools.items()
    ]
    calls += [
        ["resource", table.memory_resource, "MEMORY <= YES YES 0 0"],
        ["resource", "exclusive", "BOOL EXCL YES YES 0 1000"],
    ]
    if any(pool.shape.gpus for pool in spec.pools.values()):
        calls.append(["resource", table.gpu_resource, "INT <= YES YES 0 0"])
    for name, pool in spec.pools.items():
        group = settings.group(name)
        values = ",".join(f"{key}={value}" for key, value in offers.given(settings, pool).items())
        calls.append(["group", group])
        calls += (["queue", queue, group, str(pool.shape.cpus)] for queue in settings.pools[name].queues)
        calls.append(["placeholder", settings.placeholder(name), group, values])
    tail = f'[ "${{1:-}}" != --tune ] || tune {table.memory_resource}\nexit $unfinished\n'
    head = f"{_HEAD}{rendered.id_line(spec.cluster_id)}\n{_USAGE}"
    text = "".join([head, *exports, _STEPS, *(f"{shlex.join(call)}\n" for call in calls), tail])
    return RenderedFile(table.include_dir / NAME, text)


def _pattern(hosts: Iterable[str]) -> str:
    """Return a grep pattern for these names with any numbers and domain, so that it fits a pool's old hosts too."""
    stems = {re.sub(r"\d+", "[0-9]+", host).replace(".", "[.]") for host in hosts}
    return f"({'|'.join(sorted(stems))})([.].*)?"
