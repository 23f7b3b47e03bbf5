"""Settings, YAML files and plugin loading."""
