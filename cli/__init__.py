"""The command line: flags become a config, and events become tables."""
