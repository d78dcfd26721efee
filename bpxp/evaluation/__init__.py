"""Which rows belong together, how they are split, and what the errors on them say."""
