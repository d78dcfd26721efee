"""What every layer needs: checks of settings, and nested arrays."""
