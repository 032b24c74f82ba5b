"""Tools: how they are declared, how their arguments are checked, and how one call is run."""
