"""Whether they agree: estimates with errors, tests, fits and verdicts."""
