"""Where jobs run, and how the cap is held."""
