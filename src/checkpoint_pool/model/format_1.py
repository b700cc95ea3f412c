"""Brings the JSON of format 1 up to date. There a series had one node, and all of it was on one store."""

from typing import Any

Json = dict[str, Any]


def run(old: Json, store: str) -> Json:
    [volume] = old["volumes"]
    return old | {"nodes": [volume["node"]], "volumes": [volume | {"store": store}]}


def series(old: Json, store: str) -> Json:
    return old | {"home": store, "run": old.get("run") and run(old["run"], store)}


def checkpoint(old: Json, store: str) -> Json:
    return old | {"stores": [[store]]}
