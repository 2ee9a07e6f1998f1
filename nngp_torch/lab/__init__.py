"""Running it: command line, configs, data, run folders and reports."""
