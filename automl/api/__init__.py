"""What each command does. The command line and `import snugfit` both call these."""
