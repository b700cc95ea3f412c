"""The real controller and store under many simulated agents and jobs. docs/scale.md has the method."""
