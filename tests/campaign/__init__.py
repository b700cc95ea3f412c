"""Seeded faults against real jobs in the lab."""
