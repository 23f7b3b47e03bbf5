"""Frame and stretch metrics, validity checks and the verdict."""
