"""Beyond the limit, for chains of dense layers: corrections, exact priors and posteriors."""
