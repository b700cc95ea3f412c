"""The checker of the promises. The simulation and the lab both describe what they saw as `Facts`."""
