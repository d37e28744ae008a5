"""Loading and validating a plan, and wiring its graph to the files of one run."""
