"""One loop for every optimiser, and what it drives: data, objectives and steps."""
