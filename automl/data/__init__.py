"""Sources, the schema, binning and the cache."""
