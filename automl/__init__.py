"""Everything between the command line and the trainers."""
