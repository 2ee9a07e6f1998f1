"""From a command line and YAML files to a checked config, and to the objects that it names."""
