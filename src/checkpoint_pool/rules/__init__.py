"""The product's decisions, free of input and output."""
