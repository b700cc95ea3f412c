"""What administrators' commands do with the cluster key, beside the services."""
