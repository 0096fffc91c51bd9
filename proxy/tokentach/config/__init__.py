"""Settings from flags, the environment and a YAML file."""
