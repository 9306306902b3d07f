"""Pools that take their size from the provider."""

import pytest

from nodeward.config import file
from nodeward.core.problem import BadInput, Problem
from nodeward.daemon.loaded_config import pool_shapes
from nodeward.plugin import ErrorClass, ProviderError, Shape

TYPES = {"small": Shape(8, 16384, 1), "large": Shape(16, 32768, 4), "odd": None}


class Catalogue:
    def __init__(self, error=None):
        self.error = error

    def shape(self, offering):
        if self.error:
            raise ProviderError(self.error, "its own words")
        return TYPES[offering.type]


def resolve(folder, *types, keys="", provider=None):
    offerings = ", ".join(f'{{ provider = "p", type = "{name}" }}' for name in types)
    text = f'cluster = "c"\nid = "0123456789"\nstate_dir = "{folder}"\nsocket = "/s"\n[scheduler]\n[providers.p]\n'
    config = file.parse(f'{text}[pools.cpu]\nnodes = "n[1-2]"\nofferings = [{offerings}]\n{keys}')
    return pool_shapes(config, {"p": provider or Catalogue()})["cpu"]


def test_a_pool_gets_the_size_of_its_smallest_offering_less_a_margin_of_memory(tmp_path):
    assert resolve(tmp_path, "large", "small") == Shape(8, 15308, 1)


def test_what_the_config_gives_wins(tmp_path):
    assert resolve(tmp_path, "large", keys='cpus = 8\ngpus = 0\ngpu_type = "a10"') == Shape(8, 30873, 0, "a10")
    assert resolve(tmp_path, "odd", keys='cpus = 2\nmemory = "1GB"') == Shape(2, 1024)


def test_the_last_answer_serves_while_the_provider_is_away_but_not_for_a_new_type(tmp_path):
    known = resolve(tmp_path, "small")
    assert resolve(tmp_path, "small", provider=Catalogue(ErrorClass.TRANSIENT)) == known
    with pytest.raises(Problem, match="p/large: its own words; correct that, or give the pool cpus and memory"):
        resolve(tmp_path, "large", provider=Catalogue(ErrorClass.TRANSIENT))


def test_a_provider_that_knows_no_sizes_needs_them_in_the_config(tmp_path):
    with pytest.raises(BadInput, match=r"pools\.cpu\.memory: missing; add it"):
        resolve(tmp_path, "odd", keys="cpus = 2")
