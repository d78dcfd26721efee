"""Questions put to a fitted model: its best settings, the next runs, its effects, a smaller one."""
