"""Known kinds of failure, each as a directed history. It asserts its own outcome, and then the checker runs."""

import inspect

from sim.known import catalogues, clocks, deputies, jobs, lvm, removals, returns, shares, signals, starts

STORIES = {
    name: story
    for module in (lvm, jobs, removals, shares, clocks, deputies, returns, catalogues, starts, signals)
    for name, story in vars(module).items()
    if inspect.iscoroutinefunction(story) and story.__module__ == module.__name__ and not name.startswith("_")
}
