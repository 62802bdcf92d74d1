"""The soak test. docs/monitoring.md gives its method."""
