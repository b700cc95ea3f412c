"""Beside slurmctld: starts and ends runs, and recovers jobs. The only code that changes Slurm's state."""
