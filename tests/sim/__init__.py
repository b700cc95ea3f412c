"""The real services against in-memory adapters, on a virtual clock, under seeded faults.

Each history has a process of its own, so the modules here keep their state in globals and never tidy up.
"""
