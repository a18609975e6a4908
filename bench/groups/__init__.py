"""The benchmark's groups. Each is a function from the settings to tables."""
